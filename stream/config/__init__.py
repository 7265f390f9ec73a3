"""Settings, and where they come from."""

from stream.config.sections import PriorSettings, Settings, Watched, seconds
from stream.config.sources import load

__all__ = ["PriorSettings", "Settings", "Watched", "load", "seconds"]
