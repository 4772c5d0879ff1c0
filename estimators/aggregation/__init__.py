"""The mergeable sufficient statistics of a partition, and the summaries that hold them."""
