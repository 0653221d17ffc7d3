"""The archive: the index's parts, and evidence, in an object store."""

import os

# Arrow's own allocator keeps, for each thread, the most that it ever needed. Its Parquet reader
# ignores `set_memory_pool`, and goes by this variable as it was when Arrow was imported.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
