"""Implementations of the same work with other libraries. Each module runs as a separate process."""
