"""A small course, through `kernelcup serve` with its judge, our client and Chromium."""

import csv
import re

from kernelcup.server.queue import Queue
from kernelcup.server.schema import open_store
from tests.board.support import REFERENCE, cli, sleeper
from tests.server.support import SOURCE, seen_by, serving, signed_in, until

ROSTER = (
    "\ufeffGPU programming;;\r\nName;Team;Email\r\n"
    "Ann;red;a@x\r\nBob;Red;b@x\r\n;;\r\nCy;;c@x\r\nDee;;d@x\r\n=Eve;;e@x\r\n"
)
HIDDEN_N = "104729"
TASK = f"""\
description: Double a vector.
tests: [{{n: 3}}]
benchmarks: [{{n: 8}}]
hidden_tests: [{{n: {HIDDEN_N}}}]
"""
COURSE = """\
name: GPU programming
deadline: {deadline}
problems:
  - directory: double
    name: homework
    baseline: slow.py
    points: {{by_speedup: {{3: 80}}, passing: 50}}
  - directory: double
    name: contest
    points: {{by_rank: [20, 12]}}
"""
SLOW = sleeper(0.03)
"""The baseline. Without the sleep a call is hundreds of times faster, so no rank is in doubt."""
ANNS = """\
def custom_kernel(data):
    twice = data.clone()
    twice += data  # my private trick
    return twice
"""
FROM_REFERENCE = "from reference import ref_kernel as custom_kernel"
TELLS_ITS_INPUT = """\
import sys, warnings
def custom_kernel(data):
    print("size", len(data), flush=True)
    print("size", len(data), file=sys.stderr)
    warnings.warn(f"size {len(data)}")
    assert len(data) < 100, f"size {len(data)}"
    return 2 * data
"""
GRADES = [
    ["place", "name", "team", "homework", "contest", "total"],
    # Ann's homework is over 3 times the baseline's speed. In the contest Bob is behind Dee.
    ["1", "Ann", "red", "80", "12", "92"],
    ["1", "Bob", "red", "80", "12", "92"],
    # Cy's fast homework is a copy and is disqualified, which leaves the slow one.
    ["2", "Cy", "", "50", "0", "50"],
    # Dee is late, and has an extension for the contest alone.
    ["3", "Dee", "", "0", "20", "20"],
    ["", "'=Eve", "", "0", "0", "0"],
]


def test_a_course_from_the_roster_to_the_grades(home, tmp_path, monkeypatch, browser):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "double").mkdir()
    files = {
        "double/task.yml": TASK,
        "double/reference.py": REFERENCE + "def ref_kernel(data):\n    return 2 * data\n",
        "slow.py": SLOW,
        "class.csv": ROSTER,
        "course.yml": COURSE.format(deadline="2999-01-01 18:00"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cli("admin", "import-users", "class.csv").exit_code == 0
    with (tmp_path / "class-tokens.csv").open() as sheet:
        tokens = {row["name"]: row["token"] for row in csv.DictReader(sheet)}
    tokens["prof"] = cli("admin", "add-user", "prof", "--admin").stdout.strip()
    page, queue = browser.new_page(), Queue(open_store(home))
    page.set_default_timeout(180_000)

    def submit(name, source, problem):
        (tmp_path / "entry.py").write_text(source)
        flags = ("-p", problem, "--server", server.url, "--token", tokens[name])
        return cli("submit", "entry.py", *flags)

    def click(role, name):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).first.click()

    def sign_in(name):
        page.context.clear_cookies()
        page.goto(f"{server.url}/account")
        page.get_by_label("Token").fill(tokens[name])
        click("button", "Sign in")

    with serving(home, "course.yml") as server:
        assert cli("fetch", "homework", "--server", server.url).exit_code == 0
        with (starter := tmp_path / "homework/submission.py").open("a") as file:
            file.write(SOURCE)
        assert cli("eval", starter, "--device", "cpu", "--mode", "test").exit_code == 0
        assert "for red: rank 1 of 2" in submit("Ann", ANNS, "homework").stdout
        assert submit("Bob", SLOW, "contest").exit_code == 0
        assert submit("Cy", SLOW + "pass", "homework").exit_code == 0
        assert submit("Dee", FROM_REFERENCE, "homework").exit_code == 1

        told = submit("Dee", TELLS_ITS_INPUT, "homework")
        entry_id = int(re.search(r"Stored as (\d+) for Dee; it is not ranked", told.stdout)[1])
        with signed_in(server.url, tokens["Dee"]) as dee:
            seen = told.output + seen_by(dee, "homework", entry_id)
        assert "size 3" in seen and "error on a hidden test" in seen
        assert HIDDEN_N not in seen
        assert f"size {HIDDEN_N}" in cli("show", entry_id, "--log").stdout

        sign_in("Cy")
        click("link", "Problems"), click("link", "homework"), click("link", "form")
        copied = ANNS.replace("data", "x").replace("my private trick", "all my own").encode()
        upload = {"name": "copy.py", "mimeType": "text/plain", "buffer": copied}
        page.get_by_label("File").set_input_files(upload)
        click("button", "Submit")
        assert page.inner_text("#status") == "passed"

    (tmp_path / "course.yml").write_text(COURSE.format(deadline="2020-01-01 18:00"))
    with serving(home, "course.yml") as server:
        assert "the deadline of contest passed" in submit("Dee", SOURCE, "contest").stderr
        sign_in("prof")
        click("link", "Organise"), click("link", "Extensions")
        page.get_by_label("User or team").fill("Dee")
        page.get_by_label("Problem").select_option("contest")
        page.get_by_label("Until").fill("2999-01-01T09:00")
        click("button", "Extend")
        assert [submit("Dee", SOURCE, each).exit_code for each in ("homework", "contest")] == [2, 0]
        click("button", "Withdraw")

        click("link", "Similar code")
        with page.expect_navigation():
            page.get_by_role("link", name="copy.py").click()
        page.get_by_label("Reason").fill("copied from red")
        click("button", "Disqualify")

        assert "homework: queued 3. contest: queued 2" in cli("admin", "final-rejudge").stdout
        until(lambda: not (queue.unfinished("homework") or queue.unfinished("contest")))
        click("link", "Standings")
        assert page.inner_text("table").count("✓") == 6
        with page.expect_download() as download:
            page.get_by_role("link", name="Download as CSV").click()
        downloaded = download.value.path().read_text("utf-8-sig")

    printed = cli("standings", "--format", "csv")
    assert (printed.stdout, printed.stderr) == (downloaded, "")
    assert list(csv.reader(downloaded.splitlines())) == GRADES
    runs = open_store(home).entry(2, secrets=True).runs
    assert len({run.result.secret.seed for run in runs}) == 2
