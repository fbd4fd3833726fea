"""Run GPU kernel competitions on your own GPU."""

__version__ = "0.2.0"
