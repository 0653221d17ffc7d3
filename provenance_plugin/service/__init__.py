"""The provenance agent: indexes the journal and answers queries."""
