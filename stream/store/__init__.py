"""Everything that knows how a namespace is laid out in Redis."""
