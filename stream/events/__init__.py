"""From bytes to observations."""
