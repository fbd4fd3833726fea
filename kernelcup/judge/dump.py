"""`eval --dump`: saves a call that failed."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kernelcup.judge.reference import Reference
from kernelcup.spec import parse_spec


def dump_call(folder: Path, reference: Reference, case: str, outputs: list[Any]) -> str:
    """`case` has the call's seed, and `outputs` what it returned, if it did. Says what was done."""
    if "seed" not in (spec := parse_spec(case)):
        return "no call was saved, since the failure is not that of one input"
    # Made again, since many checkers write into their input.
    saved = {"input.pt": reference.generate(spec, spec["seed"])}
    for output in outputs:  # Its tensors are views of one large buffer.
        saved["output.pt"] = tree_map_only(torch.Tensor, torch.clone, output)
    try:
        (folder / "output.pt").unlink(missing_ok=True)
        for name, value in saved.items():
            with (folder / name).open("wb") as file:
                torch.save(value, file)
    except (OSError, RuntimeError, pickle.PicklingError) as error:
        return f"the failing call could not be saved in {folder}: {error}"
    return f"saved the failing call's {' and '.join(saved)} in {folder}"
