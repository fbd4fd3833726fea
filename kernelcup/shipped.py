"""Where the built-in problems and entries are, in a checkout or in an installed wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# The wheel mirrors the checkout's problems/, leaderboard/ and submission.py under _shipped.
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
PROBLEMS = ROOT / "problems"
LEADERBOARD = ROOT / "leaderboard"
ENTRIES = LEADERBOARD / "entries"
LIBRARY = _PACKAGE / "kernels"
DEFAULT_PROBLEM = "eigh"


def problem_names() -> list[str]:
    return sorted(path.parent.name for path in PROBLEMS.glob("*/task.yml"))


def our_entry(problem: str) -> Path | None:
    path = ENTRIES / problem / "kernelcup_entry.py"
    if problem == DEFAULT_PROBLEM:
        path = ROOT / "submission.py"
    return path if path.is_file() else None


def entries(problem: str) -> list[Path]:
    """Every shipped entry of a problem, ours last."""
    ours = our_entry(problem)
    others = [path for path in sorted((ENTRIES / problem).glob("*.py")) if path != ours]
    return [*others, ours] if ours else others
