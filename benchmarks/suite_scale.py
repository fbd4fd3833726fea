"""How `kernelcup suite` grows with its entries: python -m benchmarks.suite_scale [COUNT...]"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

PROBE = Path(__file__).parent / "probe"


def measure(count: int, folder: Path) -> str:
    source = (PROBE / "submission.py").read_text()
    for number in range(count):
        (folder / f"{number}.py").write_text(f"{source}# {number}\n")
    command = [sys.executable, "-m", "kernelcup", "suite", str(PROBE), str(folder)]
    command += ["--mode", "test", "-o", str(ledger := folder / "suite.jsonl")]
    peak_bytes, first = 0, None
    start = time.monotonic()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as suite:
        while suite.poll() is None:
            if first is None and ledger.exists() and ledger.stat().st_size:
                first = time.monotonic()
            with contextlib.suppress(psutil.Error):
                peak_bytes = max(peak_bytes, sum(p.memory_info().rss for p in _lasting(suite)))
            time.sleep(0.2)
    end = time.monotonic()
    assert first and suite.returncode == 0 and len(ledger.read_bytes().splitlines()) == count
    each_ms = 1e3 * (end - first) / (count - 1)
    return (
        f"{count} entries: {end - start:.1f} s, {each_ms:.0f} ms for each "
        f"after the first; at most {peak_bytes / 1e6:.0f} MB"
    )


def _lasting(suite: psutil.Process) -> list[psutil.Process]:
    """The command, the judge and the fork server; not the runners, which last for one entry."""
    (parent,) = suite.children() or [suite]
    return [suite, parent, *parent.children()]


def main() -> None:
    for count in map(int, sys.argv[1:] or (100, 1000)):
        with tempfile.TemporaryDirectory() as folder:
            print(measure(count, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
