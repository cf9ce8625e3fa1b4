"""Where samples come from: a module for each format, and the dataset that lays shards end to end."""
