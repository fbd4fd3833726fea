"""Copies a seeded sample of KernelBench's levels 1 to 3, for `kernelcup suite SAMPLE SAMPLE`.

Run as `python -m benchmarks.kernelbench_sample KernelBench SAMPLE`.
"""

import random
import shutil
import sys
from pathlib import Path

SEED, COUNT = 0, 60


def main() -> None:
    levels, sample = map(Path, sys.argv[1:])
    for path in random.Random(SEED).sample(sorted(levels.glob("level[123]/*.py")), COUNT):
        (folder := sample / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)


if __name__ == "__main__":
    main()
