"""The one mechanism that writes every shard set: pieces, plan, assemble and commit."""
