"""Groups: a worker's snapshots and discarding, and the sandbox in which agents run again."""
