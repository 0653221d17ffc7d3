"""Random apps on a simulated cluster, traced by the real recorder, index and tracer.

`world` is the simulation and its scripting interface, and `history` draws one from a seed.
`taint` and `oracle` know the truth, and `examiner` holds answers against it.

    python -m tests.simulator --seeds 0:20000 --jobs 2
    python -m tests.simulator --seeds 17:18 -v
"""
