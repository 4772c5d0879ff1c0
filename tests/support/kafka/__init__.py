"""Real Apache Kafka on loopback, for tests and benchmarks."""
