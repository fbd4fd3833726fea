import os
import signal

import pytest
import torch

pytest_plugins = ["tests.emulator.plugin"]

if not torch.cuda.is_available():
    # Triton reads this when a kernel is defined, so it must be set before any is imported.
    os.environ.setdefault("TRITON_INTERPRET", "1")

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_runtest_teardown():
    torch.cuda.empty_cache()  # Workers share the card, and a test may have taken 25 GB of it.
