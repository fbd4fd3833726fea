"""Makes one call in this process, where a debugger can reach it."""

import contextlib
import copy
import os
import tempfile
from pathlib import Path

import torch

from kernelcup.judge import staging
from kernelcup.judge.reference import load_reference
from kernelcup.problem import Problem
from kernelcup.runner import loader
from kernelcup.spec import Spec
from kernelcup.submission import Submission


def call_here(problem: Problem, submission: Submission, case: Spec | None) -> str:
    """Returns the checker's complaint, if any. With no case the file is only imported.

    Whatever the file raises passes through.
    """
    os.environ.update(submission.environment)
    with tempfile.TemporaryDirectory(prefix="kernelcup-") as folder:
        stage = staging.stage(Path(folder, "runner"), problem, submission, sandboxed=False)
        with (
            load_reference(problem, Path(folder, "problem")) as reference,
            contextlib.chdir(stage.folder),
        ):
            kernel = loader.load_kernel(stage.path, False, stage.snapshot)
            if case is None:
                return ""
            reference.validate(case)
            data = reference.generate(case, case["seed"])
            output = kernel(copy.deepcopy(data))
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            verdict = reference.check(data, output)
    return "" if verdict.passed else verdict.message or "the checker failed the output"
