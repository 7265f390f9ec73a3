"""A consumer is one member of its group, and shares its partitions among worker processes."""
