"""Searches the parameters that a submission declares with `kernelcup.tuning.Space`."""
