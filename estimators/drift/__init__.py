"""Change-point detection and recent means for a stream that is merged from several partitions."""
