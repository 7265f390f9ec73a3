"""The mathematics: no I/O, no clock, no global randomness."""
