"""The journal, rearranged so that a query reads only what its answer needs."""
