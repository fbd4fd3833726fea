"""What this machine gives kernelcup, found by asking it and by judging our entries on it."""

import enum
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from kernelcup import handout, shipped, toolkit
from kernelcup.errors import MachineError, ProblemError, UsageError
from kernelcup.judge import diagnosis, host
from kernelcup.judge.isolation import sandbox_gaps
from kernelcup.judge.options import Options, Sampling, Sandbox
from kernelcup.judge.session import OnProgress, Session
from kernelcup.problem import load_problem
from kernelcup.result import Device, Mode
from kernelcup.runner.sandbox.policy import FEATURES
from kernelcup.spec import parse_spec
from kernelcup.submission import Submission
from kernelcup.units import format_time

# Small cases that reach each function's main kernels.
_HEADS = "batch: 2; heads: 8; kv_heads: 8; dim: 128; kv_len: 1024"
_CASES = {
    "moe_align": ["tokens: 16; experts: 256; topk: 8; block_size: 16"],
    "eigh": ["batch: 4; n: 32; cond: 1", "batch: 4; n: 256; cond: 1"],
    "sdpa": [f"{_HEADS}; q_len: 1024", f"{_HEADS}; q_len: 1"],
    "mxfp8_gemm": ["m: 16; n: 1024; k: 1024", "m: 1024; n: 1024; k: 1024"],
}
_EIGH = """from kernelcup.kernels import eigh
custom_kernel = lambda data: eigh(data, precision="fast")[::-1]"""
_ROUTE = re.compile(r"^kernelcup: \w+\(.*?\) on .*?: ([^,\n]+)", re.MULTILINE)


class Health(enum.StrEnum):
    OK = "ok"
    LIMITED = "limited"
    """Runs work, but something is missing."""
    BROKEN = "broken"


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    status: Health = Health.OK
    remedy: str = ""

    @classmethod
    def of(cls, topic: str, fault: MachineError) -> Self:
        return cls(topic, fault.cause, Health.BROKEN, fault.remedy)


def examine(device: str, progress: OnProgress | None = None) -> Iterator[Finding]:
    options = Options(device=device, sandbox=Sandbox.ON, sampling=Sampling(budget_s=0))
    with Session(None, options, progress) as session:
        yield from _cards()
        yield _sandbox()
        yield from _compilers()
        try:
            described = session.describe_device()
        except MachineError as fault:
            yield Finding.of("torch", fault)
            return
        except ProblemError as error:
            yield Finding("torch", str(error), Health.BROKEN, "reinstall torch; its error is above")
            return
        yield (torch := _torch(described, device))
        if torch.status is Health.BROKEN:
            return
        try:
            yield _timer(session)
            if described.type != "cpu":
                yield from (_kernels(session, problem) for problem in _CASES)
        except MachineError as fault:
            yield Finding.of("a run", fault)
        except UsageError as error:
            yield Finding("a run", str(error), Health.BROKEN, "see the other rows")


def _cards() -> Iterator[Finding]:
    try:
        driver = diagnosis.nvidia_driver()
    except MachineError as fault:
        yield Finding.of("driver", fault)
        return
    if not driver:
        yield Finding("card", "AMD" if diagnosis.has_rocm() else "none")
        return
    for card in driver.cards:
        found = f"{card.number}: {card.name}, sm_{card.capability[0]}{card.capability[1]}"
        yield Finding("card", found)
        wrong = diagnosis.compute_mode_fault(card)
        mode = f"{card.number}: {card.compute_mode}"
        yield Finding.of("compute mode", wrong) if wrong else Finding("compute mode", mode)
    yield Finding("driver", f"{driver.version}, for CUDA {diagnosis.dotted(driver.cuda)}")


def _torch(described: Device, choice: str) -> Finding:
    if described.type == "cpu" and choice.lower() != "cpu" and (fault := diagnosis.why_no_gpu()):
        return Finding.of("torch", fault)
    found = f"{described.versions['torch']}, on the {described.name}"
    if described.type == "cpu":
        remedy = "use a GPU: the CPU gets small cases only, and none of our kernels"
        if choice.lower() == "auto" and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            remedy = "unset CUDA_VISIBLE_DEVICES, which hides every GPU"
        return Finding("torch", found, Health.LIMITED, remedy)
    return Finding("torch", found)


def _sandbox() -> Finding:
    if not (gaps := sandbox_gaps()):
        return Finding("sandbox", ", ".join(FEATURES))
    remedies = {
        "namespace": "allow user namespaces: the sysctls user.max_user_namespaces and, on Ubuntu,"
        " kernel.apparmor_restrict_unprivileged_userns, or the container's seccomp profile",
        "landlock": "use Linux 5.13 or later, with `landlock` in its `lsm=` list",
    }
    apt = [remedy for word, remedy in remedies.items() if word in " ".join(gaps)]
    remedy = "; ".join(apt) or "run on a stock Linux kernel, for x86-64 or AArch64"
    return Finding("sandbox", f"lacks {', '.join(gaps)}", Health.LIMITED, remedy)


def _compilers() -> Iterator[Finding]:
    try:
        from cuda.bindings import nvrtc

        yield Finding("NVRTC", diagnosis.dotted(nvrtc.nvrtcVersion()[1:]))
    except (ImportError, RuntimeError, OSError):
        remedy = "our CUDA kernels need it; a torch built for CUDA brings it, and cuda-bindings"
        yield Finding("NVRTC", "missing", Health.LIMITED, f"{remedy} must be of its major version")
    yield _program(
        "nvcc", toolkit.find("nvcc"), "for .cu entries and load_inline, install CUDA's toolkit"
    )
    cxx = shutil.which(os.environ.get("CXX", "g++"))
    yield _program("C++", cxx, "for Triton, nvcc and load_inline, install gcc and g++")
    yield _program("ninja", host.ninja(), "for load_inline, run `pip install ninja`")


def _program(topic: str, path: str | os.PathLike[str] | None, remedy: str) -> Finding:
    printed = subprocess.run([path, "--version"], capture_output=True).stdout if path else b""
    if version := re.search(rb"\d+\.\d+\.\d+", printed):
        return Finding(topic, f"{version[0].decode()}, {path}")
    return Finding(topic, "missing", Health.LIMITED, remedy)


def _timer(session: Session) -> Finding:
    session.problem = problem = load_problem("moe_align")
    cases = tuple(map(parse_spec, _CASES["moe_align"]))
    session.options = replace(session.options, mode=Mode.BENCHMARK, cases=cases)
    (result,) = session.evaluate([Submission("starter", handout.starter_source(problem))])
    if result.score_s is None:
        remedy = "run `kernelcup eval -p moe_align`, with and without --sandbox"
        return Finding("timer", result.message, Health.BROKEN, remedy)
    time, slack = format_time(result.score_s), format_time(result.cases[0].slack_s or 0)
    found = f"{result.timer}; a call of {time} has a slack of {slack}"
    if cause := diagnosis.why_portable(result.device):
        remedy = "the default timer needs NVIDIA's driver 555 or later, on Linux itself and no MPS"
        return Finding("timer", "; ".join([found, cause, *result.warnings]), Health.LIMITED, remedy)
    if result.warnings:
        remedy = "give the card to kernelcup alone, outside MPS, and mend the other rows"
        return Finding("timer", "; ".join([found, *result.warnings]), Health.LIMITED, remedy)
    return Finding("timer", found)


def _kernels(session: Session, problem: str) -> Finding:
    session.problem = load_problem(problem)
    cases = tuple(map(parse_spec, _CASES[problem]))
    # Outside the sandbox, what is compiled here serves the next `eval`.
    session.options = replace(session.options, mode=Mode.TEST, cases=cases, sandbox=Sandbox.OFF)
    entry = shipped.our_entry(problem)
    assert entry
    source = _EIGH if problem == "eigh" else Submission.read(entry).source
    (result,) = session.evaluate(
        [Submission(problem, source, environment={"KERNELCUP_LOG": "routes"})]
    )
    if not result.passed:
        cause = result.message.partition("\n")[0]
        return Finding(problem, cause, Health.BROKEN, f"`kernelcup eval -p {problem}` says more")
    return Finding(problem, f"passed, by {', '.join(dict.fromkeys(_ROUTE.findall(result.log)))}")
