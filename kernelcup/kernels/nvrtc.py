"""Compile `.cu` files with NVRTC, and keep the machine code on disk.

python -m kernelcup.kernels.nvrtc FILE [NAME=VALUE ...]    # registers and spills; needs no GPU
"""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cuda.bindings import nvrtc

INCLUDE = Path(__file__).parent / "include"
_INCLUDE_LINE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


class CompileError(RuntimeError):
    """NVRTC refused a file. The message is its log."""


def cache_folder() -> Path:
    if folder := os.environ.get("KERNELCUP_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "kernelcup"


def source_texts(
    path: Path, include: Sequence[Path] = (INCLUDE,), *, beside: bool = True
) -> list[str]:
    """The text of a file and of every header that it reaches by `#include "..."`.

    With `beside`, a header is sought next to the including file before the `include` folders.
    """
    texts: dict[Path, str] = {}
    pending = [path]
    while pending:
        file = pending.pop().resolve()
        if file not in texts:
            texts[file] = file.read_text(encoding="utf-8-sig")
            for name in _INCLUDE_LINE.findall(texts[file]):
                folders = (file.parent, *include) if beside else include
                places = (folder / name for folder in folders)
                pending += [place for place in places if place.is_file()][:1]
    return list(texts.values())


def cached(stem: str, key: object, suffix: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the disk if it was built for this key before."""
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    file = cache_folder() / f"{stem}-{digest}{suffix}"
    try:
        return file.read_bytes()
    except OSError:
        content = build()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Renaming is atomic, so a process that starts beside us sees all of the file or none.
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(content)
        Path(draft.name).replace(file)
    except OSError:
        pass  # A read-only home, as in a sandbox, costs a compile per process and nothing else.
    return content


def _options(arch: str, defines: Mapping[str, int]) -> list[str]:
    macros = [f"-D{name}={int(value)}" for name, value in sorted(defines.items())]
    return [f"-arch={arch}", "-std=c++17", "-lineinfo", *macros]


def _version() -> tuple[int, int]:
    return nvrtc.nvrtcVersion()[1:]


def _compile(path: Path, options: list[str]) -> tuple[bytes, str]:
    """The machine code and the log."""
    path = path.resolve()
    source = path.read_text(encoding="utf-8-sig").encode()
    flags = [os.fsencode(flag) for flag in (*options, f"-I{path.parent}", f"-I{INCLUDE}")]
    _, program = nvrtc.nvrtcCreateProgram(source, os.fsencode(path), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        text = log.decode(errors="replace").replace("\0", "").strip()
        if status:
            raise CompileError(f"{path.name}: {status.name}\n{text}")
        size, read = nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN
        if options[0].startswith("-arch=compute_"):
            size, read = nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX
        code = bytearray(size(program)[1])
        read(program, code)
        return bytes(code), text
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cubin(path: Path, arch: str, defines: Mapping[str, int]) -> bytes:
    """Machine code for every kernel in the file; for a `compute_` architecture, PTX."""
    options = _options(arch, defines)
    key = (source_texts(path), options, _version())
    return cached(path.stem, key, ".cubin", lambda: _compile(path, options)[0])


def resource_report(path: Path, arch: str, defines: Mapping[str, int]) -> str:
    """The compiler's warnings, and each kernel's registers, spills and static shared memory."""
    # NVRTC's own cache, new in 12.9, would skip the assembler and its report with it.
    uncached = ["--no-cache"] if _version() >= (12, 9) else []
    _, log = _compile(path, [*_options(arch, defines), "--ptxas-options=-v", *uncached])
    noise = ("bytes gmem", "Compile time", "Function properties")
    return "\n".join(line for line in log.splitlines() if not any(word in line for word in noise))


if __name__ == "__main__":
    pairs = [re.fullmatch(r"(\w+)=(-?\d+)", argument) for argument in sys.argv[2:]]
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file() or not all(pairs):
        sys.exit(__doc__)
    macros = {pair[1]: int(pair[2]) for pair in pairs if pair}
    sys.stdout.write(resource_report(Path(sys.argv[1]), "sm_90a", macros) + "\n")
