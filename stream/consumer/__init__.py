"""The consumer: from a subscription to Redis, exactly once."""
