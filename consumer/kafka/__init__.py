"""Wrappers of the librdkafka clients. They know topics, offsets and groups, and nothing above those."""
