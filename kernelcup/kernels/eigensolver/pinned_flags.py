"""A yes or no for each matrix, which a kernel writes straight into the host's memory."""

import torch
from torch import Tensor


class PinnedFlags:
    """Launch kernels that set some `flags` on the current stream, and then `wait`."""

    _stream: torch.cuda.Stream | None = None

    def __init__(self, a: Tensor) -> None:
        self.flags = torch.zeros(len(a), dtype=torch.bool, device="cpu", pin_memory=a.is_cuda)
        self._stream = torch.cuda.current_stream(a.device) if a.is_cuda else None

    def wait(self) -> list[int]:
        """The places that were set. This ends a call, so little must follow the wait."""
        flags = self.flags.numpy()
        self._synchronize()
        return flags.nonzero()[0].tolist()

    def _synchronize(self) -> None:
        if self._stream:
            self._stream.synchronize()
            self._stream = None

    # After an error nobody waits, and the memory must not be reused before the kernel has run.
    __del__ = _synchronize
