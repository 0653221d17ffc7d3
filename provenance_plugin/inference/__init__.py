"""Provenance from timing alone: the solvers in `model`, run on a chain's ends from `stores`."""
