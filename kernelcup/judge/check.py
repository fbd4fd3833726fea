"""Shows a problem's author whether the checker accepts what is right and fails what is not."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from kernelcup.errors import ProblemError
from kernelcup.judge import Progress, lock, needs, seeds
from kernelcup.judge.answers import CaseCheck
from kernelcup.judge.device import describe_chosen
from kernelcup.judge.reference import Reference, explain, load_reference
from kernelcup.judge.trial import pack
from kernelcup.problem import Problem
from kernelcup.result import Kind
from kernelcup.runner import portable_memory
from kernelcup.runner.memory import Buffer
from kernelcup.spec import Spec, format_spec, without_seed

_ERRORS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)


def check_problem(
    problem: Problem, device: str, progress: Callable[[Progress], None]
) -> list[CaseCheck]:
    """A test may rightly be degenerate, as a zero matrix is, so only its reference must pass."""
    described = describe_chosen(device)
    needs.refuse_unmet(problem, described)
    own = problem.cases(described.type)
    cases = [(Kind.TEST, spec) for spec in own.tests]
    cases += [(Kind.BENCHMARK, spec) for spec in own.benchmarks]
    found = []
    with (
        lock.turn_on(described, f"a check of {problem.name}", progress, alone=False),
        tempfile.TemporaryDirectory(prefix="kernelcup-") as folder,
        load_reference(problem, Path(folder)) as reference,
    ):
        if not callable(getattr(reference.module, "ref_kernel", None)):
            raise ProblemError(f"{problem.name}'s reference.py needs a ref_kernel for this check")
        for index, (kind, spec) in enumerate(cases):
            progress(Progress(format_spec(without_seed(spec)), index, len(cases)))
            reference.validate(spec)
            strict = kind is Kind.BENCHMARK or not own.benchmarks
            found.append(_check_case(reference, kind, without_seed(spec), strict))
    return found


def _check_case(reference: Reference, kind: Kind, spec: Spec, strict: bool) -> CaseCheck:
    bits = reference.problem.seed_bits
    data, other = (
        reference.generate(spec, seeds.call_seed(0, kind, spec, n, bits)) for n in (0, 1)
    )
    try:
        answers = [reference.module.ref_kernel(copy.deepcopy(each)) for each in (data, other)]
        # As they would reach the judge: a module's output is part of an autograd graph.
        right, stale = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, answers)
        verdict = reference.check(copy.deepcopy(data), copy.deepcopy(right))
    except Exception as error:
        return CaseCheck(kind, spec, {"reference": False}, False, explain(error))
    if not verdict.passed:
        return CaseCheck(kind, spec, {"reference": False}, False, verdict.message)

    def fails(output: Any) -> bool:
        try:
            return not reference.check(copy.deepcopy(data), output).passed
        except Exception:  # The judge counts that as a wrong output too.
            return True

    def all_fail(change: Callable[[torch.Tensor], torch.Tensor], *, floats: bool) -> bool:
        return all(map(fails, _one_changed(right, change, floats)))

    def noticed(error: float) -> bool:
        return all_fail(lambda tensor: _noisy(tensor, error), floats=True)

    caught = next(filter(noticed, _ERRORS), None)
    checks = {
        "reference": True,
        "seeds": _differ(data, other),
        "zeros": fails(pytree.tree_map_only(torch.Tensor, torch.zeros_like, right)),
        "stale": fails(stale),
        "nan": all_fail(lambda tensor: torch.full_like(tensor, torch.nan), floats=True),
        "perturbed": caught is not None and all_fail(_off_by_one, floats=False),
    }
    has_floats = any(_is_float(leaf) for leaf in pytree.tree_leaves(right) if torch.is_tensor(leaf))
    passed = not strict or all(checks.values())
    return CaseCheck(kind, spec, checks, passed, caught_error=caught if has_floats else None)


def _one_changed(
    output: Any, change: Callable[[torch.Tensor], torch.Tensor], floats: bool
) -> Iterator[Any]:
    """One tensor at a time, which finds an output that the checker never reads."""
    leaves, structure = pytree.tree_flatten(output)
    for index, leaf in enumerate(leaves):
        if torch.is_tensor(leaf) and leaf.numel() and _is_float(leaf) == floats:
            changed = [*leaves[:index], change(leaf), *leaves[index + 1 :]]
            yield pytree.tree_unflatten(changed, structure)


def _is_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _noisy(tensor: torch.Tensor, error: float) -> torch.Tensor:
    generator = torch.Generator(tensor.device).manual_seed(0)
    signs = torch.randint(2, tensor.shape, generator=generator, device=tensor.device) * 2 - 1
    wide = tensor if tensor.itemsize > 4 else tensor.float()
    return (wide + wide * error * signs).to(tensor.dtype)


def _off_by_one(tensor: torch.Tensor) -> torch.Tensor:
    return ~tensor if tensor.dtype == torch.bool else tensor + 1


def _differ(first: Any, second: Any) -> bool:
    """By their bytes, since an input may be anything that pickles."""

    def content(data: Any) -> list[torch.Tensor]:
        _, parcel = pack(data)
        sizes = {space: size for space, size in parcel.sizes.items() if size}
        blank = {s: torch.zeros(size, dtype=torch.uint8, device=s) for s, size in sizes.items()}
        parcel.write(
            {space: Buffer.over(tensor) for space, tensor in blank.items()}, portable_memory.copy
        )
        return list(blank.values())

    return not all(map(torch.equal, content(first), content(second)))
