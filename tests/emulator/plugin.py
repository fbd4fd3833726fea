import pytest
import torch

from tests.emulator import emulated, mend_triton_interpreter


@pytest.fixture(scope="session", autouse=True)
def _triton_interpreter():
    mend_triton_interpreter()


@pytest.fixture
def kernel_device(request):
    """Where to put a kernel's tensors: on the GPU if there is one, else on the emulated CPU.

    Parametrise it indirectly with a dict to pass options to `emulated`. Both follow
    KERNELCUP_TARGET.
    """
    if torch.cuda.is_available():
        yield "cuda"
    else:
        with emulated(**getattr(request, "param", {})):
            yield "cpu"


@pytest.fixture(params=["stream", "current context"])
def green_context(request):
    """Runs the test on 64 of the GPU's SMs, in each of the two ways that torch offers."""
    torch.zeros(1, device="cuda")
    context = torch.cuda.green_contexts.GreenContext.create(num_sms=64, device_id=0)
    torch.cuda.synchronize()
    if request.param == "stream":
        with torch.cuda.stream(context.Stream()):
            yield
            torch.cuda.current_stream().synchronize()
    else:
        context.set_context()
        yield
        torch.cuda.synchronize()
        context.pop_context()
