"""The HTTP server of a worker: the metrics endpoint, health probes and the status page."""
