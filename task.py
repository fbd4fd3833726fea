"""The types of eigh, the default problem, for a submission.py at the root of the checkout."""

from problems.eigh.task import TestSpec, input_t, output_t

__all__ = ["TestSpec", "input_t", "output_t"]
