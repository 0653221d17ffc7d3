"""The service on a fleet's shape: ingest, size, memory, the archive and two replicas."""
