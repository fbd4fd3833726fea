"""`python eval.py …` is `kernelcup eval …`."""

import sys

from kernelcup.cli.app import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
