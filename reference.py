"""The generator and checker of eigh, the default problem, for use at the root of the checkout."""

from problems.eigh.reference import check_implementation, generate_input, ref_kernel, workload

__all__ = ["check_implementation", "generate_input", "ref_kernel", "workload"]
