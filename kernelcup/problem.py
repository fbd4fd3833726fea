"""A problem: a folder in GPU MODE's format, read and checked without running any of its code."""

import difflib
import functools
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from kernelcup import shipped
from kernelcup.errors import ProblemError, UsageError
from kernelcup.spec import Spec, is_spec_value, without_seed
from kernelcup.yaml_file import read_yaml, to_yaml

_SUBMISSION = "@SUBMISSION@"
_KEYS = (
    *("description", "files", "templates", "config", "tests", "benchmarks", "ranking_by"),
    *("test_timeout", "benchmark_timeout", "ranked_timeout"),
    *("sweep", "cpu", "seed_bits", "flop_bits", "baseline", "report"),
)
_NOUNS: dict[type, str] = {list: "list", dict: "mapping", str: "string"}
# GPU MODE's folders cannot ask for fewer themselves. sort_py adds the seed to its fp32 data, so
# that with 31 bits every row would be constant.
_SEED_BITS = {"sort_py": 16}


@dataclass(frozen=True)
class Cases:
    """The cases for one kind of device."""

    tests: tuple[Spec, ...]
    benchmarks: tuple[Spec, ...]
    sweep: tuple[Spec, ...]
    """Each ranked case under each of task.yml's `sweep` overrides, without repeats or seeds."""


@dataclass(frozen=True)
class Problem:
    name: str
    folder: Path
    description: str
    files: dict[str, bytes]
    """What is staged beside the submission, by name."""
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
    """Where `files` were read, which may be under other names and outside the folder."""

    def cases(self, device_type: str) -> Cases:
        return self.cpu if device_type == "cpu" else self.gpu

    @functools.cached_property
    def version(self) -> str:
        """A hash of what decides verdicts and times; the description and starter are left out."""
        own_eval = self.config.get("config", {}).get("main")
        files = {
            name: hashlib.sha256(_normalised(content)).hexdigest()
            for name, content in self.files.items()
            if name != own_eval
        }
        cases = [vars(self.gpu), vars(self.cpu)]
        timeouts = [self.test_timeout, self.benchmark_timeout, self.ranked_timeout]
        facts = [files, cases, self.ranking_by, timeouts, self.seed_bits]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def starter(self) -> Path | None:
        template = self.config.get("templates", {}).get("Python")
        candidates = [self.folder / name for name in ("submission.py", template) if name]
        return next(filter(Path.is_file, candidates), None)

    @property
    def baseline_entry(self) -> Path | None:
        path = shipped.ENTRIES / self.name / f"{self.baseline}.py"
        return path if self.baseline and path.is_file() else None

    def portable_files(self) -> dict[str, bytes]:
        """A self-contained folder's files. Written out anywhere, they load as the same version."""
        listed = [{"name": name, "source": name} for name in self.files]
        # The default of seed_bits depends on the folder's name, which does not travel.
        task = to_yaml({**self.config, "files": listed, "seed_bits": self.seed_bits})
        return {**self.files, "task.yml": task.encode()}


def load_problem(name_or_folder: str | Path) -> Problem:
    """Takes a built-in name, in any letter case, or a folder. Raises `ProblemError`."""
    folder = _find_folder(name_or_folder)
    path = folder / "task.yml"
    try:
        return _build(folder, _mapping(read_yaml(path), "the file"))
    except UsageError as error:
        raise ProblemError(f"{path}: {error}") from None


def is_safe_name(name: str) -> bool:
    """Whether a relative path stays inside the folder that it is staged in."""
    path = PurePosixPath(name)
    return (
        bool(path.parts) and not path.is_absolute() and ".." not in path.parts and "\0" not in name
    )


def _normalised(content: bytes) -> bytes:
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def _find_folder(wanted: str | Path) -> Path:
    names = shipped.problem_names()
    if isinstance(wanted, str) and wanted.lower() in names:
        return shipped.PROBLEMS / wanted.lower()
    folder = Path(os.path.expanduser(wanted))  # noqa: PTH111 (Path's raises for an unknown user)
    if folder.name == "task.yml":
        folder = folder.parent
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's raises for too long a name)
        raise ProblemError(
            f"unknown problem {str(wanted)!r}: give a folder, or one of {', '.join(names)}"
        )
    return folder.resolve()


def _mapping(document: Any, where: str) -> dict[str, Any]:
    """Other harnesses' keys pass. A misspelling of ours does not, since it would be ignored."""
    if not isinstance(document, dict):
        raise ProblemError(f"{where} must be a mapping with keys such as tests and benchmarks")
    config = {str(key).lower(): value for key, value in document.items()}
    absent = [key for key in _KEYS if key not in config]
    for key in (key for key in config if key not in _KEYS):
        if meant := difflib.get_close_matches(key, absent, n=1, cutoff=0.87):
            raise ProblemError(f"{where} has the unknown key {key!r}; is {meant[0]!r} meant?")
    return {key: value for key, value in config.items() if value is not None}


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


def _specs(config: dict[str, Any], key: str, default: tuple[Spec, ...] = ()) -> tuple[Spec, ...]:
    specs = _get(config, key, list, default)
    for index, spec in enumerate(specs):
        if not isinstance(spec, dict):
            raise ProblemError(f"{key}[{index}] must be a mapping of parameters to values")
        for name, value in spec.items():
            if not (isinstance(name, str) and is_spec_value(value)):
                raise ProblemError(f"{key}[{index}].{name} must be a number, word, boolean or list")
    return tuple(specs)


def _cases(tests: tuple[Spec, ...], ranked: tuple[Spec, ...], overrides: tuple[Spec, ...]) -> Cases:
    crossed = (without_seed(case | change) for case in ranked for change in overrides or ({},))
    distinct = {json.dumps(spec, sort_keys=True): spec for spec in crossed}
    return Cases(tests, ranked, tuple(distinct.values()))


def _files(folder: Path, config: dict[str, Any]) -> tuple[dict[str, bytes], tuple[Path, ...]]:
    own = [path.name for path in sorted(folder.glob("*.py"))]
    files, sources = {}, []
    for index, item in enumerate(_get(config, "files", list, [{"name": name} for name in own])):
        name = item.get("name") if isinstance(item, dict) else None
        if not isinstance(name, str) or not isinstance(source := item.get("source", name), str):
            raise ProblemError(f"files[{index}] needs a name and a source")
        if not is_safe_name(name):
            raise ProblemError(
                f"files[{index}].name {name!r} would land outside the staging folder"
            )
        if source == _SUBMISSION or name == "submission.py":
            continue
        sources.append(folder / source.replace("\\", "/"))
        try:
            files[name] = sources[-1].read_bytes()
        except OSError as error:
            raise ProblemError(f"files[{index}].source {source!r}: {error.strerror}") from None
        except ValueError:
            raise ProblemError(f"files[{index}].source {source!r} is not a path") from None
    if "reference.py" not in files:
        raise ProblemError("the problem's files include no reference.py")
    return files, tuple(sources)


def _reports(config: dict[str, Any], count: int) -> dict[str, tuple[int, ...]]:
    reports = {}
    for index, item in enumerate(_get(config, "report", list, [])):
        chosen = item.get("benchmarks") if isinstance(item, dict) else None
        valid = isinstance(chosen, list) and all(type(i) is int and 0 <= i < count for i in chosen)
        if not (valid and chosen and "name" in item):
            raise ProblemError(
                f"report[{index}] needs a name, and benchmarks from 0 to {count - 1}"
            )
        reports[str(item["name"])] = tuple(chosen)
    return reports


def _build(folder: Path, config: dict[str, Any]) -> Problem:
    tests, ranked, overrides = (_specs(config, key) for key in ("tests", "benchmarks", "sweep"))
    if not (tests or ranked):
        raise ProblemError("has neither tests nor benchmarks")
    small = _mapping(config.get("cpu", {}), "cpu")
    ranking_by = _get(config, "ranking_by", str, "last").lower()
    if ranking_by not in ("last", "mean", "geom"):
        raise ProblemError(f"ranking_by must be last, mean or geom, not {ranking_by!r}")
    if (flop_bits := config.get("flop_bits", 16)) not in (4, 8, 16, 32):
        raise ProblemError("flop_bits must be 4, 8, 16 or 32")
    for key, inner in (("config", "main"), ("templates", "Python")):
        if not isinstance(_get(config, key, dict, {}).get(inner) or "", str):
            raise ProblemError(f"{key}.{inner} must be a file's name")
    seed_bits = config.get("seed_bits", _SEED_BITS.get(folder.name, 31))
    if seed_bits not in range(1, 32):
        raise ProblemError("seed_bits must be a whole number from 1 to 31")
    files, sources = _files(folder, config)
    return Problem(
        name=folder.name,
        folder=folder,
        description=_get(config, "description", str, "").strip(),
        files=files,
        gpu=_cases(tests, ranked, overrides),
        cpu=_cases(_specs(small, "tests", tests), _specs(small, "benchmarks", ranked), overrides),
        ranking_by=ranking_by,
        test_timeout=_timeout(config, "test_timeout"),
        benchmark_timeout=_timeout(config, "benchmark_timeout"),
        ranked_timeout=_timeout(config, "ranked_timeout"),
        seed_bits=int(seed_bits),
        flop_bits=int(flop_bits),
        baseline=_get(config, "baseline", str, None),
        reports=_reports(config, len(ranked)),
        config=config,
        sources=sources,
    )
