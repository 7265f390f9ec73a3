"""Simulated traffic, and the servers to show it on."""
