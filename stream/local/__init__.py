"""Real Redis and Kafka servers as child processes on loopback, for the demo and for tests."""
