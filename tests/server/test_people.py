"""Rosters, teams and extensions, and the log of what organisers do to them."""

import csv
import json
import stat

import pytest

from kernelcup.server.accounts import Accounts
from kernelcup.server.schema import open_store
from tests.board.support import cli
from tests.server.support import accepted, upload

ROSTER = 'name,team,email\nAnn Lee,red,a@x\nZoë,red,z@x\n"Chen, Wei",,w@x\n'
PEOPLE = [("Ann Lee", "red"), ("Zoë", "red"), ("Chen, Wei", "")]


@pytest.fixture
def import_users(tmp_path):
    def run(text, *flags):
        (tmp_path / "class.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("admin", "import-users", tmp_path / "class.csv", *flags)

    return run


def people(home):
    return [(user.name, user.team) for user in Accounts(open_store(home).database).users()]


def sheet(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    "saved",
    [
        ROSTER,
        "\ufeff" + ROSTER.replace("\n", "\r\n"),
        "name;team;email\nAnn Lee;red;a@x\nZoë;red;z@x\nChen, Wei;;w@x\n",
        "team\tname\nred\tAnn Lee\nred\tZoë\n\tChen, Wei",
        "GPU programming, autumn,,\n,,\n" + ROSTER.replace("\nZ", "\n\n,,\nZ") + ",,\n",
        ROSTER.replace("name,team", " Name ,TEAM").replace("ë,red", "ë ,RED"),
    ],
    ids=["clean", "bom", "semicolons", "tabs", "title and empty rows", "letter case"],
)
def test_a_roster_gives_the_same_accounts_however_it_was_saved(import_users, home, saved):
    assert import_users(saved).exit_code == 0
    assert people(home) == PEOPLE


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (ROSTER + "ann  lee,,", "row 5 repeats the name 'ann lee' of row 2"),
        (ROSTER + ",red,b@x", "row 5 has no name"),
        (ROSTER + "---", "row 5 has no name"),
        (ROSTER + "Ray,-,", "row 5: '-' is no team's name"),
        (ROSTER + "Ray,#N/A,", "row 5: '#N/A' is no team's name"),
        (ROSTER + "Ray,No team,", "row 5: 'No team' is no team's name"),
        (ROSTER + "Roe, Ray,red,r@x", "row 5 has more cells than the header"),
        (ROSTER + '"Ray,red', "row 5 is not valid CSV"),
        (ROSTER + "Red,,", "row 5: the name 'Red' is taken by a team"),
        (ROSTER + "kernelcup,,", "row 5: the name 'kernelcup' is reserved"),
        (ROSTER.replace("team", "Team name"), "row 1: if 'Team name' holds the teams"),
        (ROSTER.replace("name", "student"), "no row has a cell `name`"),
        (ROSTER.encode("cp1252"), "not UTF-8"),
        ("name\n" + "x" * 5_000_000, "limit of 5 MB"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_fault_in_a_roster_is_named_and_adds_nobody(import_users, home, tmp_path, saved, message):
    outcome = import_users(saved)
    assert (outcome.exit_code, people(home), list(tmp_path.glob("*tokens*"))) == (2, [], [])
    assert message in " ".join(outcome.stderr.split())


def test_no_cell_of_the_sheet_of_tokens_is_a_formula(import_users, tmp_path):
    import_users("name,team,=title\n=ann,🚀,=note", "-o", tmp_path / "tokens.csv")
    (row,) = sheet(tmp_path / "tokens.csv")
    assert (row["name"], row["team"], row["'=title"]) == ("'=ann", "🚀", "'=note")


def test_a_second_import_adds_only_the_new_and_loses_no_token(import_users, home, tmp_path):
    import_users(ROSTER)
    first = tmp_path / "class-tokens.csv"
    longer = ROSTER.replace("Zoë,red", "Zoë,blue") + "=1+1,red,@x\n"
    assert "could not be recovered" in import_users(longer, "-o", first).stderr
    assert people(home) == PEOPLE
    assert "row 3: Zoë stays in red" in import_users(longer).stderr
    assert "Added 0 of 4" in import_users(longer).stderr
    assert "row 2: An Nlee is taken to be Ann Lee" in import_users("name\nAn Nlee").stderr

    rows = sheet(first) + sheet(tmp_path / "class-tokens-2.csv")
    assert [(row["name"], row["email"]) for row in rows[2:]] == [
        ("Chen, Wei", "w@x"),
        ("'=1+1", "'@x"),
    ]
    accounts = Accounts(open_store(home).database)
    holders = [accounts.authenticate(row["token"]) for row in rows]
    assert [(user.name, user.team) for user in holders] == [*PEOPLE, ("=1+1", "red")]
    assert stat.S_IMODE(first.stat().st_mode) == 0o600


def test_a_team_shares_its_entries_its_place_and_its_hourly_limit(site):
    site.rules("hourly_limit: 2")
    cy, dee = site.join("cy", team="red"), site.join("dee", team="Red")
    site.enter(cy, 2e-3), site.enter(dee, 1e-3), site.enter(site.ann, 3e-3)
    assert site.ranking() == [("red", 2), ("ann", 3)]
    assert [each["id"] for each in cy.get("/user/submissions").json()] == [2, 1]
    assert "2 uploads an hour for a team" in upload(cy).json()["detail"]


def test_a_renamed_user_keeps_token_entries_limit_and_extension(site):
    site.rules("hourly_limit: 2\ndeadline: 2020-01-01")
    cli("admin", "extend", "ann", "double", "2999-01-01")
    site.enter(site.ann, 1e-3)
    assert site.ranking() == [("ann", 1)]
    assert "is taken" in cli("admin", "rename", "ann", "BOB").stderr
    cli("admin", "rename", "ANN", "Anna")
    assert site.ranking() == [("Anna", 1)]
    assert [upload(site.ann).status_code for _ in range(2)] == [202, 429]
    assert site.join("ann").get("/user/submissions").json() == []


def test_entries_follow_a_user_unless_teammates_stay_behind(site):
    site.enter(site.ann, 1e-3), site.enter(site.bob, 2e-3)
    cli("admin", "set-team", "ann", "red"), cli("admin", "set-team", "bob", "red")
    assert site.ranking() == [("red", 1)]
    cli("admin", "set-team", "ann", "")
    cli("admin", "rename", "red", "blue")
    assert site.ranking() == [("blue", 1)]
    cli("admin", "set-team", "bob", "")
    assert site.ranking() == [("bob", 1)]


def test_the_last_to_leave_a_team_keeps_its_extension(site):
    site.rules("deadline: 2020-01-01")
    cy, dee = site.join("cy", team="red"), site.join("dee", team="red")
    cli("admin", "extend", "red", "double", "2999-01-01")
    cli("admin", "set-team", "cy", ""), cli("admin", "set-team", "dee", "blue")
    assert [upload(client).status_code for client in (cy, dee)] == [403, 202]


def test_a_removal_takes_entries_off_the_board_and_can_be_undone(site):
    site.enter(site.ann, 1e-3), site.enter(site.ann, 2e-3)
    cli("admin", "disqualify", 1)
    site.enter(site.join("cy", team="red"), 3e-3), site.join("dee", team="red")
    cli("admin", "remove-user", "ann"), cli("admin", "remove-user", "cy")
    assert (site.ranking(), upload(site.ann).status_code) == ([("red", 3)], 401)
    assert [row["name"] for row in site.bob.get("/api/v1/standings").json()["rows"]] == [
        "dee",
        "bob",
    ]
    assert "taken by a removed user" in cli("admin", "add-user", "ann").stderr
    site.ann.headers["X-Popcorn-Cli-Id"] = cli("admin", "restore-user", "ann").stdout.strip()
    assert (site.ranking(), upload(site.ann).status_code) == ([("ann", 2), ("red", 3)], 202)


def test_an_extension_holds_for_one_user_or_team_on_one_problem(site):
    site.rules("deadline: 2020-01-01", more="  - {directory: double, name: again, gpus: H100}")
    cy = site.join("cy", team="red")

    def admitted():
        return [upload(client).status_code == 202 for client in (site.ann, site.bob, cy)]

    assert "anyway" in cli("admin", "extend", "ann", "double", "2019-01-01").stderr
    cli("admin", "extend", "ann", "double", "2999-01-01")
    cli("admin", "extend", "bob", "double", "2021-01-01")
    cli("admin", "extend", "RED", "Double", "2999-01-01")
    assert admitted() == [True, False, True]
    assert upload(site.ann, path="/submission/again/H100/leaderboard").status_code == 403
    cli("admin", "extend", "ann", "double", "none")
    assert admitted() == [False, False, True]


def test_every_organisers_form_is_recorded_with_who_sent_it(site):
    site.rules("deadline: 2020-01-01")
    site.enter(site.ann, 1e-3, path="/submission/double/H100/benchmark")
    cli("admin", "extend", "ann", "double", "2999-01-01")
    site.enter(site.ann, 1e-3)
    waiting = accepted(site.ann)
    fields = {"name": "cy", "new_name": "Cy", "team": "red", "reason": "copied"}
    fields |= {"problem": "double", "until": "2999-01-01T09:30"}
    forms = {
        "users": "add-user",
        "rename": "rename",
        "extensions": "extend",
        "extensions/withdraw": "extend",
        **{f"users/2/{path}": path for path in ("new-token", "revoke")},
        "users/2/team": "set-team",
        "users/2/remove": "remove-user",
        **{f"submissions/2/{path}": path for path in ("disqualify", "reinstate", "rejudge")},
        **{path: path for path in ("rejudge", "final-rejudge")},
    }
    for path in forms:
        assert site.boss.post(f"/admin/{path}", data=fields).status_code < 400, path
    site.boss.post(f"/submissions/{waiting}/cancel"), site.boss.delete("/user/submissions/1")
    first, *logged = json.loads(cli("admin", "log", "--json").stdout)
    assert first["actor"].endswith("(command line)")
    assert [(each["actor"], each["action"]) for each in logged] == [
        ("boss", action) for action in (*forms.values(), "cancel", "delete")
    ]
    assert "kc_" not in str(logged)
