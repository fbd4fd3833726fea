"""A problem, such as a folder in GPU MODE's format, read without running any of its code."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from kernelcup import shipped, suites
from kernelcup.errors import ProblemError, UsageError
from kernelcup.imports import imported_files, read_file
from kernelcup.spec import Spec, is_spec_value, spec_key, without_seed
from kernelcup.yaml_file import known_keys, read_yaml, to_yaml

_SUBMISSION = "@SUBMISSION@"
_CASE_KEYS = ("tests", "benchmarks", "sweep", "hidden_tests")
_KEYS = (
    *("description", "files", "templates", "config", "lang", "gpus", "multi_gpu", "ranking_by"),
    *("test_timeout", "benchmark_timeout", "ranked_timeout", *_CASE_KEYS),
    *("cpu", "seed_bits", "flop_bits", "baseline", "report", "allow_reference", "tolerance"),
)
_MAX_SWEEP_CASES = 10_000
_MAX_CASE_CHARACTERS = 10_000
_NOUNS: dict[type, str] = {list: "list", dict: "mapping", str: "string", bool: "boolean"}
# GPU MODE's folders cannot ask for fewer themselves. sort_py adds the seed to its fp32 data, so
# that with 31 bits every row would be constant.
_SEED_BITS = {"sort_py": 16}


@dataclass(frozen=True)
class Cases:
    """The cases for one kind of device."""

    tests: tuple[Spec, ...]
    benchmarks: tuple[Spec, ...]
    overrides: tuple[Spec, ...] = ()
    """The rows of task.yml's `sweep`."""
    hidden: tuple[Spec, ...] = ()
    """Checked in ranked runs only, and never shown to a competitor."""

    def variants(self, ranked: Spec) -> tuple[Spec, ...]:
        """A ranked case under each override, without repeats or seeds."""
        return _distinct(ranked | change for change in self.overrides)

    @functools.cached_property
    def sweep(self) -> tuple[Spec, ...]:
        """The variants of every ranked case; with no overrides, those cases themselves."""
        return _distinct(spec for case in self.benchmarks for spec in self.variants(case) or [case])

    def public(self) -> dict[str, tuple[Spec, ...]]:
        return {"tests": self.tests, "benchmarks": self.benchmarks, "sweep": self.sweep}


@dataclass(frozen=True)
class Problem:
    name: str
    folder: Path
    """Where it was loaded from: a file, for a problem of another suite."""
    description: str
    files: dict[str, bytes]
    """Its code and data, by name: what the judge stages to import reference.py."""
    gpu: Cases
    cpu: Cases
    ranking_by: str
    test_timeout: float
    benchmark_timeout: float
    ranked_timeout: float
    seed_bits: int
    flop_bits: int
    """The width of the operands whose tensor-core peak is the roofline."""
    baseline: str | None
    """The stem of the entry that speed-ups are measured against."""
    reports: dict[str, tuple[int, ...]]
    """Extra scores, each over these indices of the GPU's benchmarks."""
    config: dict[str, Any]
    """task.yml as written, for the keys that the judge has no use for."""
    sources: tuple[Path, ...] = ()
    """What was read to load it, which may be under other names and outside the folder."""
    starter: Path | None = None
    allow_reference: bool | None = None
    """Whether entries may import the reference solution. None: all but a server's uploads may."""
    baseline_entry: Path | None = None
    tolerance: dict[str, float] | None = None
    """`atol` and `rtol`, for a reference.py that has `ref_kernel` and no checker."""

    def cases(self, device_type: str) -> Cases:
        return self.cpu if device_type == "cpu" else self.gpu

    @property
    def own_eval(self) -> str | None:
        """The eval script that each of GPU MODE's problems names, and this judge does not run."""
        return self.config.get("config", {}).get("main")

    @functools.cached_property
    def version(self) -> str:
        """A hash of what decides verdicts and times; the description and starter are left out."""
        files = {
            name: hashlib.sha256(_normalised(content)).hexdigest()
            for name, content in self.files.items()
            if name != self.own_eval
        }
        cases = [self.gpu.public(), self.cpu.public()]
        timeouts = [self.test_timeout, self.benchmark_timeout, self.ranked_timeout]
        facts = [files, cases, self.ranking_by, timeouts, self.seed_bits]
        facts += [self.tolerance] if self.tolerance else []
        if any(hidden := [self.gpu.hidden, self.cpu.hidden]):
            # A competitor knows all the rest, and could try guesses against a whole hash. One byte
            # tells no more than the verdicts on eight uploads would.
            facts += [[len(each) for each in hidden], _digest(hidden)[:2]]
        return _digest(facts)[:12]

    def for_uploads(self) -> Self:
        """As a server judges competitors' files. GPU MODE lets them import the reference."""
        if self.allow_reference is not None:
            return self
        return dataclasses.replace(self, allow_reference=bool(self.own_eval))

    def portable_files(self) -> dict[str, bytes]:
        """A self-contained folder's files. Written out anywhere, they load as the same version."""
        task = self.config | {
            "files": [{"name": name} for name in self.files],
            "templates": None,
            "baseline": self.baseline if self.folder.parent == shipped.PROBLEMS else None,
            # Its default depends on the folder's name, which does not travel.
            "seed_bits": self.seed_bits,
            "allow_reference": self.allow_reference,
        }
        written = {key: value for key, value in task.items() if value not in (None, {})}
        return {**self.files, "task.yml": to_yaml(written).encode()}


def load_problem(name_or_folder: str | Path) -> Problem:
    """Takes a built-in name, in any letter case, a folder, or a problem's file of another suite.

    Raises `ProblemError`.
    """
    path = _find(name_or_folder)
    try:
        if other := suites.translate(path):
            problem = _build(other.name, other.path, other.task, other.files, (other.path,))
            return dataclasses.replace(problem, baseline="reference", baseline_entry=other.path)
        path /= "task.yml"
        return _from_folder(path.parent, known_keys(read_yaml(path), "the file", _KEYS))
    except UsageError as error:
        raise ProblemError(f"{path}: {error}") from None


def is_safe_name(name: str) -> bool:
    """Whether a relative path stays inside the folder that it is staged in."""
    path = PurePosixPath(name)
    return (
        bool(path.parts) and not path.is_absolute() and ".." not in path.parts and "\0" not in name
    )


def _distinct(specs: Iterable[Spec]) -> tuple[Spec, ...]:
    return tuple({spec_key(s): s for s in map(without_seed, specs)}.values())


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _normalised(content: bytes) -> bytes:
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def _find(wanted: str | Path) -> Path:
    names = shipped.problem_names()
    if isinstance(wanted, str) and wanted.lower() in names:
        return shipped.PROBLEMS / wanted.lower()
    folder = Path(os.path.expanduser(wanted))  # noqa: PTH111 (Path's raises for an unknown user)
    if folder.name == "task.yml":
        folder = folder.parent
    if not os.path.exists(folder):  # noqa: PTH110 (Path's raises for too long a name)
        raise ProblemError(
            f"unknown problem {str(wanted)!r}: give a folder, or one of {', '.join(names)}"
        )
    return folder.resolve()


def _get(config: dict[str, Any], key: str, kind: type, default: Any) -> Any:
    value = config.get(key, default)
    if value is not default and not isinstance(value, kind):
        raise ProblemError(f"{key} must be a {_NOUNS[kind]}")
    return value


def _timeout(config: dict[str, Any], key: str) -> float:
    value = config.get(key, 180)
    if type(value) not in (int, float) or not 0 < value <= 86_400:
        raise ProblemError(f"{key} must be a number above 0 and up to 86400, not {value!r}")
    return float(value)


def _specs(config: dict[str, Any], key: str) -> tuple[Spec, ...]:
    specs = _get(config, key, list, [])
    for index, spec in enumerate(specs):
        where = f"{key}[{index}]"
        if not isinstance(spec, dict):
            raise ProblemError(f"{where} must be a mapping of parameters to values")
        if len(str(spec)) > _MAX_CASE_CHARACTERS:
            raise ProblemError(f"{where} is over the limit of {_MAX_CASE_CHARACTERS:,} characters")
        for name, value in spec.items():
            if not str(name).isidentifier():
                raise ProblemError(
                    f"{where} has the key {name!r}, which is no parameter's name: put a space "
                    "after each colon, and no comma inside a number"
                )
            if not is_spec_value(value):
                raise ProblemError(f"{where}.{name} must be a number, word, boolean or list")
    return tuple(specs)


def _cases(config: dict[str, Any]) -> Cases:
    tests, ranked, overrides, hidden = (_specs(config, key) for key in _CASE_KEYS)
    if len(ranked) * len(overrides) > _MAX_SWEEP_CASES:
        raise ProblemError(
            f"{len(ranked):,} benchmarks under {len(overrides):,} sweep rows are over the limit of "
            f"{_MAX_SWEEP_CASES:,} cases"
        )
    return Cases(tests, ranked, overrides, hidden)


def _path(folder: Path, written: Any, where: str) -> Path:
    if not isinstance(written, str) or "\0" in written:
        raise ProblemError(f"{where} must be a file's name")
    return folder / written.replace("\\", "/")


def _sources(folder: Path, config: dict[str, Any]) -> dict[str, Path]:
    """Without `files`, only what the problem's code imports: the folder may hold solutions."""

    def read(name: str) -> bytes | None:
        wanted = name != "submission.py" and (folder / name).is_file()
        return read_file(folder / name) if wanted else None

    if "files" not in config:
        return {name: folder / name for name in imported_files(("task.py", "reference.py"), read)}
    sources = {}
    for index, written in enumerate(_get(config, "files", list, [])):
        item = known_keys(written, where := f"files[{index}]", ("name", "source"))
        if not isinstance(name := item.get("name"), str):
            raise ProblemError(f"{where} needs a name and a source")
        if not is_safe_name(name):
            raise ProblemError(f"{where}.name {name!r} would land outside the staging folder")
        if name in sources:
            raise ProblemError(f"{where}.name {name!r} comes twice")
        if (source := item.get("source", name)) == _SUBMISSION or name == "submission.py":
            continue
        sources[name] = _path(folder, source, f"{where}.source")
        if "task.yml" in (name, sources[name].name):
            raise ProblemError(f"{where} stages task.yml, which may hold hidden cases")
    return sources


def _starter(folder: Path, config: dict[str, Any]) -> Path | None:
    """Where `templates` is given, submission.py may be the author's solution."""
    templates = _get(config, "templates", dict, {"Python": "submission.py"})
    for language, name in templates.items():
        if str(language).lower() == "python":
            path = _path(folder, name, "templates.Python")
            return path if os.path.isfile(path) else None  # noqa: PTH113 (as in _find)
    return None


def _reports(config: dict[str, Any], count: int) -> dict[str, tuple[int, ...]]:
    reports = {}
    for index, written in enumerate(_get(config, "report", list, [])):
        item = known_keys(written, f"report[{index}]", ("name", "benchmarks"))
        chosen = item.get("benchmarks")
        valid = isinstance(chosen, list) and all(type(i) is int and 0 <= i < count for i in chosen)
        if not (valid and chosen and "name" in item):
            raise ProblemError(
                f"report[{index}] needs a name, and benchmarks from 0 to {count - 1}"
            )
        reports[str(item["name"])] = tuple(chosen)
    return reports


def _baseline(folder: Path, config: dict[str, Any]) -> tuple[str | None, Path | None]:
    """A file of the problem's own, or by its stem one of a built-in problem's entries."""
    if (written := config.get("baseline")) is None:
        return None, None
    own = _path(folder, written, "baseline")
    if own.suffix and not os.path.isfile(own):  # noqa: PTH113 (as in _find)
        raise ProblemError(f"baseline names {own}, which is not a file")
    places = (own, folder / f"{written}.py", shipped.ENTRIES / folder.name / f"{written}.py")
    return own.stem, next(filter(os.path.isfile, places), None)


def _tolerance(config: dict[str, Any]) -> dict[str, float] | None:
    if (written := config.get("tolerance")) is None:
        return None
    keys = ("atol", "rtol")
    given = known_keys(written, "tolerance", keys) if isinstance(written, dict) else None
    tolerance = {key: written if given is None else given.get(key, 0) for key in keys}
    if not all(type(value) in (int, float) and 0 <= value < 1e100 for value in tolerance.values()):
        raise ProblemError("tolerance must be a number from 0 up, or such an atol and rtol")
    return {key: float(value) for key, value in tolerance.items()}


def _from_folder(folder: Path, config: dict[str, Any]) -> Problem:
    if not (_specs(config, "tests") or _specs(config, "benchmarks")):
        raise ProblemError("has neither tests nor benchmarks")
    sources = _sources(folder, config)
    files = {name: read_file(path) for name, path in sources.items()}
    if "reference.py" not in files:
        raise ProblemError("the problem's files include no reference.py")
    problem = _build(folder.name, folder, config, files, (folder / "task.yml", *sources.values()))
    baseline, entry = _baseline(folder, config)
    starter = _starter(folder, config)
    return dataclasses.replace(problem, baseline=baseline, baseline_entry=entry, starter=starter)


def _build(
    name: str,
    folder: Path,
    config: dict[str, Any],
    files: dict[str, bytes],
    sources: tuple[Path, ...],
) -> Problem:
    gpu, small = _cases(config), known_keys(config.get("cpu", {}), "cpu", _CASE_KEYS)
    ranking_by = _get(config, "ranking_by", str, "last").lower()
    if ranking_by not in ("last", "mean", "geom"):
        raise ProblemError(f"ranking_by must be last, mean or geom, not {ranking_by!r}")
    if (flop_bits := config.get("flop_bits", 16)) not in (4, 8, 16, 32):
        raise ProblemError("flop_bits must be 4, 8, 16 or 32")
    if not isinstance(_get(config, "config", dict, {}).get("main") or "", str):
        raise ProblemError("config.main must be a file's name")
    seed_bits = config.get("seed_bits", _SEED_BITS.get(folder.name, 31))
    if type(seed_bits) is not int or seed_bits not in range(1, 32):
        raise ProblemError("seed_bits must be a whole number from 1 to 31")
    return Problem(
        name=name,
        folder=folder,
        description=_get(config, "description", str, "").strip(),
        files=files,
        gpu=gpu,
        cpu=_cases(config | small),
        ranking_by=ranking_by,
        test_timeout=_timeout(config, "test_timeout"),
        benchmark_timeout=_timeout(config, "benchmark_timeout"),
        ranked_timeout=_timeout(config, "ranked_timeout"),
        seed_bits=seed_bits,
        flop_bits=int(flop_bits),
        baseline=None,
        reports=_reports(config, len(gpu.benchmarks)),
        config=config | {"cpu": small},
        sources=sources,
        tolerance=_tolerance(config),
        allow_reference=_get(config, "allow_reference", bool, None),
    )
