"""The records, and the docs' tables that come from them."""

import dataclasses
import re

import pytest

from benchmarks import records
from kernelcup import shipped
from kernelcup.board import transfer
from kernelcup.board.store import Store
from kernelcup.entries import selection
from kernelcup.problem import load_problem
from tests.board.support import H100, SECRET_SEED, add, made_up

PAGE = "".join(
    f"kept\n<!-- records: {what} -->\nold\n<!-- /records -->\n"
    for what in ("summary", "moe_align", "moe_align plot", "moe_align board", "eigh")
)


@pytest.fixture
def page(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text(PAGE)
    monkeypatch.setattr(transfer, "RECORDS", tmp_path / "records")
    monkeypatch.setattr(shipped, "ROOT", tmp_path)
    return tmp_path / "README.md"


def submit_shipped(store, device=H100, suffix="", warnings=()):
    problem = load_problem("moe_align")
    for each in selection.shipped_candidates(problem):
        result = made_up(problem, 1e-5 if each.user == "kernelcup" else 4e-4, device=device)
        result = dataclasses.replace(result, warnings=warnings)
        add(store, problem, each.user, result, source=each.submission.source + suffix, sitting="s")


def test_one_command_writes_a_record_its_tables_and_its_plot(store, page, tmp_path):
    submit_shipped(store)
    assert records.main(["docs", "--check"])
    assert not records.main(["write", "moe_align"])
    assert str(SECRET_SEED) not in (tmp_path / "records" / "moe_align.json").read_text()
    text = page.read_text()
    assert text.count("kept") == 5
    assert "old\n" not in text
    assert "| score | 400 µs | 10.0 µs | 40.0× ±" in text
    assert "| moe_align | 4 | entry.py | 400 µs | 10.0 µs | 40.0× ±" in text
    assert re.search(r"\n1  kernelcup +entry.py +2 +10.0 µs .* 40.0×\n", text)
    assert "Not yet recorded" in text
    assert "(docs/plots/moe_align.svg)" in text
    assert records.update_docs(check=True) == []
    plot = tmp_path / "docs" / "plots" / "moe_align.svg"
    plot.write_text(plot.read_text().replace("40.0×", "41.0×", 1))
    assert records.update_docs(check=True) == ["moe_align.svg does not match the records"]


def test_outside_make_it_reads_the_store_that_make_fills(page, tmp_path, monkeypatch):
    monkeypatch.delenv("KERNELCUP_HOME")
    submit_shipped(Store(tmp_path / "leaderboard"))
    assert not records.main(["write", "moe_align"])


def test_the_summary_says_which_runs_the_judge_warned_of(store, page):
    submit_shipped(store, warnings=("it throttled",))
    records.main(["write", "moe_align"])
    assert "a warning (`!`) on moe_align;" in page.read_text()
    assert "The judge warned: it throttled." in page.read_text()


@pytest.mark.parametrize(
    ("change", "why"),
    [({"device": dataclasses.replace(H100, type="cpu")}, "on a GPU"), ({"suffix": "#"}, "changed")],
)
def test_a_run_on_the_cpu_or_of_an_older_source_is_no_record(store, page, capsys, change, why):
    submit_shipped(store, **change)
    assert records.main(["write", "moe_align"])
    assert why in capsys.readouterr().err
    assert not transfer.RECORDS.exists()


def test_the_docs_match_the_shipped_records():
    assert records.update_docs(check=True) == []


def test_every_entry_beats_its_baseline_on_an_h100_as_the_readme_says():
    shown = records.read_records()
    assert list(shown) == shipped.problem_names()
    for record in shown.values():
        assert "H100" in record.setting
        assert record.comparison.score.verdict == "faster"
