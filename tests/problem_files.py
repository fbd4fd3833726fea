"""Imports a built-in problem's files into the test process."""

import functools
import importlib.util
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]


def _import(path):
    spec = importlib.util.spec_from_file_location(f"{path.parent.name}_{path.stem}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class ProblemFiles:
    def __init__(self, name):
        self.folder = ROOT / "problems" / name
        self.task = yaml.safe_load((self.folder / "task.yml").read_text(encoding="utf-8"))
        entries = sorted((ROOT / "leaderboard" / "entries" / name).glob("*.py"))
        self.submissions = [self.folder / "submission.py", *entries]

    def _import_beside(self, path, **modules):
        # Every problem has modules of these names, so ours are only lent for the import.
        modules["task"] = _import(self.folder / "task.py")
        before = {name: sys.modules[name] for name in modules.keys() & sys.modules.keys()}
        sys.modules.update(modules)
        try:
            return _import(path)
        finally:
            for name in modules:
                del sys.modules[name]
            sys.modules.update(before)

    @functools.cached_property
    def reference(self):
        return self._import_beside(self.folder / "reference.py")

    def custom_kernel(self, path):
        return self._import_beside(path, reference=self.reference).custom_kernel

    def assert_right(self, data, output):
        passed, message, _ = self.reference.check_implementation(data, output)
        assert passed, message


def case_id(case):
    return "-".join(map(str, case.values()))
