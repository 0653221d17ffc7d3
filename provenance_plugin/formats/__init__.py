"""What is stored or sent between processes: the journal, stamps, queries and answers. No I/O."""
