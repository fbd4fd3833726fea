"""Run GPU kernel competitions on your own GPU."""
