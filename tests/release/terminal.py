"""A reader at a shell in a checkout, typing what a page shows. It sees no GPU."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.board.support import ROOT, run

_LINKED = ("Makefile", "benchmarks", "eval.py", "kernelcup", "problems", "scripts")
_TIMING = {"eval", "submit", "compare", "rejudge", "profile", "serve", "suite"}


class Terminal(contextlib.ExitStack):
    """Closing it ends the servers and workers that it started."""

    def __init__(self, folder):
        super().__init__()
        self.folder, tools = folder / "checkout", folder / "bin"
        self.folder.mkdir(), tools.mkdir()
        for name in _LINKED:
            (self.folder / name).symlink_to(ROOT / name)
        shutil.copy(ROOT / "submission.py", self.folder)
        for name, flags in {"python": "", "python3": "", "kernelcup": "-m kernelcup"}.items():
            (tools / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {flags} "$@"')
            (tools / name).chmod(0o755)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("KERNELCUP_", "POPCORN_", "MAKE", "XDG_", "PYTEST_"))
        }
        self._environment = inherited | {
            "PATH": f"{tools}:{os.environ['PATH']}",
            "HOME": str(folder),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "CUDA_VISIBLE_DEVICES": "",
            "PYTHON": "python3",
            "ARGS": "",  # `make test ARGS=…` exports its own.
        }
        self.stand_ins = {}
        """What replaces each placeholder, such as a server's address, by pattern."""

    def type(self, line):
        """Returns what it printed. A server or a worker is left running."""
        command = line.command
        for pattern, value in self.stand_ins.items():
            command = re.sub(pattern, value, command)
        assert all(host == "127.0.0.1" for host in re.findall(r"://([^:/\s]+)", command)), command
        program, verb = [*line.words, ""][:2]
        if program == "export":
            name = verb.partition("=")[0]
            self._environment[name] = self._run(f'{command}; printf %s "${name}"')
            return ""
        flags = ["--budget 0"] * (verb in _TIMING) + ["--port 0"] * (verb == "serve")
        flags += ["--allow-weak-sandbox"] * (verb in ("serve", "worker"))
        if program == "make" and flags:
            command += f" ARGS='{' '.join(flags)}'"
        elif program == "kernelcup":
            command = " ".join([command, *flags])
        return self._start(command) if verb in ("serve", "worker") else self._run(command)

    def _run(self, command):
        done = run(["bash", "-c", command], cwd=self.folder, env=self._environment)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        if done.stdout.startswith("kc_"):
            self.stand_ins["kc_…"] = done.stdout.strip()
        return done.stdout

    def _start(self, command):
        process = subprocess.Popen(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self._environment,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.enter_context(process)
        self.callback(os.killpg, process.pid, signal.SIGKILL)
        greeting = process.stdout.readline()
        assert greeting.startswith(("Serving", "Taking")), command
        if address := re.search(r"http://\S+", greeting):
            self.stand_ins[r"https://cup\.example\.org"] = address[0]
        return greeting
