"""From a closed window to Redis: its slices, their folding, and the offsets that they move."""
