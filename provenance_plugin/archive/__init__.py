"""The archive: the index's parts, and evidence, in an object store."""
