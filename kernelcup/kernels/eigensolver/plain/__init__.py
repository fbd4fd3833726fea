"""Each phase in plain batched torch, with the roundings of its kernel: the oracle for tests."""
