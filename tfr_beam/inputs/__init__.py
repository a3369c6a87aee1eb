"""Which files to read: listing them, and checking shard sets and manifests."""
