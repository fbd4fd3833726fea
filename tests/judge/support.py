import contextlib
import sys

import torch

from kernelcup.judge import session
from kernelcup.judge.process import Judge
from kernelcup.judge.visibility import visible_devices


class _JudgeHere:
    def __init__(self, device, sandbox):
        visible_devices(device)
        self._progress = None
        self._judge = Judge(lambda step: self._progress and self._progress(step))

    def serves(self, device):
        return True

    def ask(self, request, progress=None):
        name, *arguments = request
        self._progress = progress
        with contextlib.redirect_stdout(sys.stderr):
            return None if name == "restart" else getattr(self._judge, name)(*arguments)

    def close(self):
        pass


def judge_in_this_process(monkeypatch):
    """Spares each `Session` its import of torch. Its runners are real processes all the same."""
    if not torch.cuda.is_available():  # A GPU could no longer be hidden from this process.
        monkeypatch.setattr(session, "_JudgeProcess", _JudgeHere)
