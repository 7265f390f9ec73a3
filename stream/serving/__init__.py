"""Deciding with posteriors: the Python client and the HTTP API."""
