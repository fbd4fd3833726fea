"""GPU kernels: the library behind our entries."""
