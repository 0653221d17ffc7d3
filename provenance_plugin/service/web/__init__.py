"""The service's HTTP side: the page, its queries, the probes and the metrics."""
