import pytest
import torch

from tests.emulator import emulated, mend_triton_interpreter


@pytest.fixture(scope="session", autouse=True)
def _triton_interpreter():
    mend_triton_interpreter()


@pytest.fixture
def kernel_device(request):
    """Where to put a kernel's tensors: on the GPU if there is one, else on the emulated CPU.

    Parametrise it indirectly with a dict to pass options to `emulated`.
    """
    if torch.cuda.is_available():
        yield "cuda"
    else:
        with emulated(**getattr(request, "param", {})):
            yield "cpu"
