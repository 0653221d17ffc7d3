"""The solvers of inference, which do no I/O. They follow Huq, Apers and Wombacher.

A chain describes each PE's windows, trigger and delay. Only its sources and its output are
stored, so nobody knows which window an inner tuple landed in. Two solvers weigh the options:

- `frontier` is a dynamic programme, for chains in which every firing time is known.
- `search` walks the possible worlds of any chain, and is what `replay` prunes.

`engine` picks between them.
"""
