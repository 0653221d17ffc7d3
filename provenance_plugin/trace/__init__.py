"""The tracer, which answers `why` and `impact` from the index. No I/O.

docs/architecture.md follows a query through these modules, and says why a complete answer is.
"""
