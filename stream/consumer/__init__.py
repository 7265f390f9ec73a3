"""The consumer: from Kafka to Redis, exactly once."""
