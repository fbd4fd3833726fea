"""Keeps a .cu entry's library in the sandbox's compile cache, until it or a header changes."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from kernelcup.runner.sandbox import compile_cache


class LastBuild:
    def __init__(self, inputs: object, folder: str) -> None:
        """`inputs` is all but the headers. Those in `folder` lie elsewhere in each run."""
        self._inputs, self._folder = inputs, folder
        self._library = Path(compile_cache.FOLDER, "entry.so")
        self._stamp = self._library.with_suffix(".json")
        self._is_kept = os.environ.get("XDG_CACHE_HOME") == compile_cache.FOLDER

    def restore(self, library: Path) -> bool:
        with contextlib.suppress(OSError, ValueError):
            digest, *headers = json.loads(self._stamp.read_bytes()) if self._is_kept else [""]
            if digest == self._digest(headers):
                library.write_bytes(self._library.read_bytes())
                return True
        return False

    def replace(self, library: Path, rule: Path) -> None:
        """`rule` is what nvcc wrote for make: the library, a colon, the source, the headers."""
        with contextlib.suppress(OSError):
            if self._is_kept:
                words = re.findall(r"(?:\\ |[^\s\\])+", rule.read_text().partition(" : ")[2])
                names = (word.replace("\\ ", " ") for word in words[1:])
                headers = [name.removeprefix(f"{self._folder}/") for name in names]
                self._stamp.unlink(missing_ok=True)
                self._library.write_bytes(library.read_bytes())
                self._stamp.write_text(json.dumps([self._digest(headers), *headers]))

    def _digest(self, headers: Sequence[str]) -> str:
        digest = hashlib.sha256(ascii(self._inputs).encode())
        for header in headers:
            digest.update(hashlib.sha256(Path(self._folder, header).read_bytes()).digest())
        return digest.hexdigest()
