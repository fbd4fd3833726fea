"""Run torch's own OpInfo samples through `compat.patch_torch()`, and compare with torch's answers.

pip install expecttest  # torch's tests import it
python -m benchmarks.compat_opinfo

Without a GPU the kernels run in the emulator, which has no bf16 for Triton.
"""

import collections
import contextlib
import operator
from typing import Any
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db

from kernelcup.kernels import compat, jit

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EIGH_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)
DTYPES = {
    "linalg.eigh": EIGH_DTYPES,
    "linalg.eigvalsh": EIGH_DTYPES,
    "nn.functional.scaled_dot_product_attention": (torch.float16, torch.float32)
    + (torch.bfloat16,) * (DEVICE == "cuda"),
}
TOLERANCES = {torch.bfloat16: 5e-2, torch.float16: 1e-2, torch.float32: 1e-3, torch.complex64: 1e-3}


def outcome(name: str, sample: Any) -> Any:
    """The outputs, free of each eigenvector's phase, and their gradient; or the error's type."""
    torch.manual_seed(0)
    try:
        out = operator.attrgetter(name)(torch)(sample.input, *sample.args, **sample.kwargs)
    except (RuntimeError, TypeError, ValueError) as error:
        return str(type(error))
    outputs = [out[0], out[1].abs()] if isinstance(out, tuple) else [out]
    if sample.input.requires_grad:
        outputs += torch.autograd.grad([x.sin().sum() for x in outputs], sample.input)
    return outputs


def compare(name: str, sample: Any) -> str:
    theirs = outcome(name, sample)
    with (
        compat.patch_torch(),
        mock.patch.object(jit, "current_gpu", wraps=jit.current_gpu) as asked,
    ):
        ours = outcome(name, sample)
    tolerance = TOLERANCES.get(sample.input.dtype, 1e-9)
    try:
        assert isinstance(ours, str) == isinstance(theirs, str), f"{ours} against {theirs}"
        if isinstance(theirs, str):
            assert ours == theirs, f"{ours} against {theirs}"
            return "raise as torch does"
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    except AssertionError as error:
        print(name, sample.summary(), error)
        return "DIFFER"
    return "agree through our function" if asked.called else "agree through torch"


def main() -> None:
    compat._MIN_SCORES = 0  # The samples are so small that all would go to torch.
    for name, dtypes in DTYPES.items():
        info = next(each for each in op_db if each.name == name)
        counts = collections.Counter(
            compare(name, sample)
            for dtype in dtypes
            for gradients in (False, True)
            for sample in info.sample_inputs(DEVICE, dtype, requires_grad=gradients)
        )
        print(f"{name}: {', '.join(f'{count} {verdict}' for verdict, count in counts.items())}")


if __name__ == "__main__":
    from tests.emulator import emulated

    with contextlib.nullcontext() if DEVICE == "cuda" else emulated():
        main()
