"""The `faust-provenance` command: one module for each subcommand."""
