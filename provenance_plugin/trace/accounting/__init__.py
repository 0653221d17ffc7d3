"""Makes a forward trace complete, by accounting for outputs.

The walk finds what journaled steps did. Whatever else a record led to is a record in Kafka that no
journaled send accounts for, or a value that no journaled write explains. This package finds those,
and hands the trace each one that the record may have fed.
"""
