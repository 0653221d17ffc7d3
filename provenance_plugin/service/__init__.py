"""The service: indexes the journal and answers queries."""
