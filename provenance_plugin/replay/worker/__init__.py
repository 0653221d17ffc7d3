"""Groups in a worker: their snapshots, checksums, and the discarding of inner records."""
