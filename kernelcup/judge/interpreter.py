import sys
from pathlib import Path

import kernelcup


def python_command(module: str) -> list[str]:
    """Runs a module of this very copy of kernelcup, with the working folder off `sys.path`.

    The copy's parent is on the path only while the package is found: in a checkout it also holds
    the default problem's task.py and reference.py.
    """
    parent = str(Path(kernelcup.__file__).resolve().parents[1])
    start = f"import sys; sys.path.insert(0, {parent!r}); import kernelcup; del sys.path[0]"
    return [sys.executable, "-P", "-c", f"{start}; import {module} as program; program.main()"]
