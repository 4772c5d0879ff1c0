"""Applies decoded records, from Kafka or a file, to the task of each experiment and partition."""
