"""Apart from test_tune.py, whose GPU test must load on a box that lacks the extras."""

import json
from pathlib import Path

from tests.server.support import process, until
from tests.server.test_fleet import broker  # noqa: F401
from tests.tools.support import cli, tunable, write


def test_a_fleet_tunes_past_a_crash_and_runs_a_suite(tmp_path, double, broker):  # noqa: F811
    file = tunable(tmp_path, "crash", "best")
    flags = ("--broker", broker.url)
    assert "it has no workers" in cli("tune", file, "-p", double, *flags).stderr
    with process(tmp_path / "box", "worker", *flags, "--device", "cpu", "--allow-weak-sandbox"):
        until(lambda: list(broker.client.scan_iter("kernelcup:worker:*")))
        ran = cli("tune", file, "-p", double, *flags, "--space", "exhaustive", "-o", "tuned.py")
        write(tmp_path, {"entries/double.py": Path("tuned.py").read_text()})
        suite = cli("suite", double, "entries", *flags, "--mode=benchmark", "--budget=0", "--json")
    assert (suite.exit_code, json.loads(suite.stdout)["timed"]) == (0, 1), suite.stderr
    assert ran.exit_code == 0, ran.output
    assert '{"way": "best"}' in Path("tuned.py").read_text()
    assert "TUNED = {}" in file.read_text()
