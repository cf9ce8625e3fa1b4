"""What is worked out from a source once and kept on disk: indexes, and local copies of shards."""
