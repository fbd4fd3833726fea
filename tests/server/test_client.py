"""Our own commands with --server, and the API under them."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelcup.errors import UsageError
from kernelcup.server import client as remote
from kernelcup.server import downloads
from tests.board.support import add, cli, failure
from tests.server.support import SOURCE, accepted


def submit(site, tmp_path, result, *flags):
    path = tmp_path / "mine.py"
    path.write_text("#!POPCORN leaderboard Double\n#!POPCORN gpu h100\n" + SOURCE)
    with ThreadPoolExecutor() as pool:
        pool.submit(site.judge, result)
        return cli("submit", path, "--server", site.url, "--token", site.tokens["ann"], *flags)


def test_submit_shows_the_place_then_the_table_and_the_rank(site, tmp_path):
    site.enter(site.ann, 4e-3)
    outcome = submit(site, tmp_path, 1e-3)
    assert outcome.exit_code == 0
    assert "submission 2 is queued for H100, place 1" in outcome.stderr
    for words in ("benchmark: n", "Stored as 2 for ann: rank 1 of 1", "4.00× faster"):
        assert words in outcome.stdout
    assert f"kernelcup compare 1 2 --server {site.url}" in outcome.stdout


def test_an_entrys_further_files_go_with_it_and_stay_private(site, tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops" / "scale.py").write_text("FACTOR = 2\n")
    assert submit(site, tmp_path, 1e-3, "--with", "ops/scale.py").exit_code == 0
    show = ("show", 1, "--file", "ops/scale.py", "--server", site.url, "--token")
    assert cli(*show, site.tokens["ann"]).stdout == "FACTOR = 2\n"
    assert "403: sources are private" in cli(*show, site.tokens["bob"]).stderr
    assert site.anyone.get("/submissions/1/files/ops/scale.py").status_code == 403
    assert "scale" not in site.anyone.get("/api/v1/submissions/1").text
    for names, message in (["../a.py"], "relative path"), (["a.py", "a.py"], "two files"):
        files = [("file", ("mine.py", SOURCE)), *(("files", (name, "")) for name in names)]
        assert message in site.ann.post("/api/v1/submissions", files=files).text


def test_a_failure_exits_1_with_its_diagnosis(site, tmp_path, problem):
    outcome = submit(site, tmp_path, failure(problem), "--json")
    found = json.loads(outcome.stdout)
    assert (outcome.exit_code, found["id"], found["message"]) == (1, 1, "it is not twice")
    assert found["secret"] is None


def test_submit_takes_a_mode_for_a_server_only(site, tmp_path):
    outcome = submit(site, tmp_path, 1e-3, "--mode", "benchmark")
    assert (outcome.exit_code, site.ranking()) == (0, [])
    assert "it is not ranked" in outcome.stdout
    assert "needs --server" in cli("submit", tmp_path / "mine.py", "--mode", "test").stderr


def test_problems_lists_a_servers_with_the_askers_deadline(site, problem):
    site.rules("deadline: 2020-01-01")
    cli("admin", "extend", "ann", "double", "2999-01-01 9:30")
    flags = ("problems", "--server", site.url)
    assert "2020-01-01 00:00, passed" in cli(*flags).stdout
    described = cli(*flags, "DOUBLE", "--token", site.tokens["ann"]).stdout
    for words in ("2999-01-01 09:30, extended", "Double a <b>vector", problem.version):
        assert words in described
    assert [each["gpus"] for each in json.loads(cli(*flags, "--json").stdout)] == [["H100"]]
    assert "there are: double" in cli(*flags, "triple").stderr


def test_fetch_gives_the_public_part_and_overwrites_nothing(site, tmp_path):
    command = ("fetch", "double", "--server", site.url, "-o", folder := tmp_path / "work")
    assert cli(*command).exit_code == 0
    assert sorted(each.name for each in folder.iterdir()) == [
        "reference.py",
        "submission.py",
        "task.yml",
    ]
    (folder / "submission.py").write_text("mine")
    assert "is not empty" in cli(*command).stderr
    assert (folder / "submission.py").read_text() == "mine"


def test_a_download_cannot_write_outside_its_folder(tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("double/../outside.py", "")
    with pytest.raises(UsageError, match="would land outside"):
        downloads.unpack(content.getvalue(), tmp_path / "work")
    assert list(tmp_path.iterdir()) == []


def test_board_history_show_and_compare_give_what_they_give_on_the_store(
    site, problem, monkeypatch
):
    for index in range(5):
        add(site.store, problem, f"user{index}", 1e-3 * (1 + index))
    monkeypatch.setattr(remote, "PAGE", 2)
    for command in (
        ["board", "double"],
        ["board", problem.folder],
        ["board", "--limit", 3],
        ["board", "--all"],
        ["compare", 1, 2],
        ["history", "double", "--limit", 2],
        ["history", "--user", "USER3"],
    ):
        here = cli(*command, "--json").stdout
        assert json.loads(here)
        assert cli(*command, "--json", "--server", site.url).stdout == here
    assert "rank 2 of 5" in cli("show", 2, "--server", site.url).stdout
    outcome = cli("show", 2, "--source", "--server", site.url)
    assert outcome.exit_code == 2
    assert "403: sources are private" in outcome.stderr


def test_popcorns_token_is_used_only_for_popcorns_server(site, tmp_path, monkeypatch):
    accepted(site.ann)
    (tmp_path / ".popcorn.yaml").write_text(f"cli_id: {site.tokens['ann']}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli("show", 1, "--source", "--server", site.url).exit_code == 2
    monkeypatch.setenv("POPCORN_API_URL", site.url)
    assert cli("show", 1, "--source", "--server", site.url).stdout == SOURCE


def test_openapi_describes_the_routes_and_their_records(site):
    document = site.anyone.get("/api/v1/openapi.json").json()
    assert {"/api/v1/boards/{problem}", "/api/v1/queue", "/leaderboards"} <= set(document["paths"])
    site.enter(site.ann, 1e-3)
    (row,) = site.anyone.get("/api/v1/boards").json()[0]["rows"]
    assert set(row) == set(document["components"]["schemas"]["Row"]["properties"])
