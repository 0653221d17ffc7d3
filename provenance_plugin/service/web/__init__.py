"""The provenance agent's HTTP side: the page, its queries, the probes and the metrics."""
