"""Builds the function that a solution.json describes, in the runner."""

import hashlib
import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")


def build(solution: dict[str, Any], parent: Path) -> Callable[..., Any]:
    """Writes Python sources into a new folder under `parent`."""
    try:
        spec, sources = solution["spec"], {s["path"]: s["content"] for s in solution["sources"]}
        file, _, function = spec["entry_point"].partition("::")
    except KeyError as error:
        raise ImportError(f"the solution has no key {error}") from None
    name = "solution_" + hashlib.sha256(json.dumps(solution).encode()).hexdigest()[:16]
    if not file.endswith(".py"):
        from torch.utils.cpp_extension import get_default_build_root

        parent = Path(get_default_build_root(), "sources")  # Or ninja would build it every time.
    folder = parent / name
    for written, content in sources.items():
        if not (path := (folder / written).resolve()).is_relative_to(folder.resolve()):
            raise ImportError(f"the solution's source {written!r} would land outside its folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_bytes() != content.encode():
            path.write_bytes(content.encode())
    if file.endswith(".py"):
        sys.path.insert(0, str(folder))
        module = importlib.import_module(".".join(PurePosixPath(file).with_suffix("").parts))
    else:
        module = _compile(name, folder, spec)
    return getattr(module, function)


def _compile(name: str, folder: Path, spec: dict[str, Any]) -> Any:
    from torch.utils import cpp_extension

    # flashinfer-bench, whose solutions have one `language`, has another default.
    binding = spec.get("binding") or ("tvm-ffi" if "language" in spec else "torch")
    if binding != "torch":
        raise ImportError(f"the solution's binding is {binding}, and only torch's is supported")
    flags: dict[str, list[str]] = {"cflags": [], "cuda_cflags": [], "ld_flags": []}
    if (options := spec.get("compile_options")) is not None:
        flags |= {"cuda_cflags": ["-O3", "--use_fast_math"], "ld_flags": ["-lcuda"]} | options
    cutlass = os.environ.get("CUTLASS_DIR") or os.environ.get("CUTLASS_PATH", "/usr/local/cutlass")
    return cpp_extension.load(
        name,
        [str(path) for path in sorted(folder.rglob("*")) if path.suffix in _COMPILED],
        extra_cflags=flags["cflags"],
        extra_cuda_cflags=flags["cuda_cflags"],
        # The driver installs libcuda.so.1, and often no libcuda.so for -lcuda to find.
        extra_ldflags=[*flags["ld_flags"], f"-L{cpp_extension.CUDA_HOME}/lib64/stubs"],
        extra_include_paths=[str(folder), f"{cutlass}/include", f"{cutlass}/tools/util/include"],
    )
