"""The observable state of a worker, and its export to Prometheus."""
