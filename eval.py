"""`python eval.py …` is `kernelcup eval …`; `python eval.py MODE CASEFILE` is GPU MODE's form."""

import sys

from kernelcup.cli import app, protocol

if __name__ == "__main__":
    if protocol.is_wanted(sys.argv[1:]):
        sys.exit(protocol.main(sys.argv[1:]))
    app.main(["eval", *sys.argv[1:]])
