"""The pages, in headless Chromium or as text."""

import re

import pytest

from kernelcup.result import Case, Kind, Status
from kernelcup.server.web import admin_pages
from tests.board.support import TASK, add, cli, failure, made_up
from tests.server.support import SOURCE, accepted

MARKUP = '<img src=x onerror="alert(1)"><b>'
PAGES = [
    *("/", "/problems/double", "/problems/double/board?all=1", "/submissions/1", "/submissions/2"),
    *("/compare?a=1&b=3", "/queue", "/upload", "/account", "/problems/<b>", "/standings"),
    *(r.path.format(user_id=4) for r in admin_pages.router.routes if "GET" in r.methods),
]
AGAIN = "  - {directory: double, name: again, gpus: [H100, B200]}"


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=site.url) as context:
        context.set_default_timeout(120_000)
        yield context.new_page()


def sign_in(page, token):
    page.goto("/account")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()


def send(page, source):
    file = {"name": "mine.py", "mimeType": "text/plain", "buffer": source.encode()}
    page.get_by_label("File").set_input_files(file)
    with page.expect_navigation():
        page.get_by_role("button", name="Submit").click()


def text_of(client, path):
    return " ".join(re.sub(r"<[^>]*>", " ", client.get(path).text).split())


def test_upload_a_file_and_read_the_board(site, problem, page):
    add(site.store, problem, "kernelcup:slow", 4e-3)
    page.goto("/problems/double")
    page.get_by_role("link", name="form").click()
    page.get_by_label("Token").fill("kc_wrong")
    send(page, SOURCE)
    assert "The token is wrong" in page.get_by_role("alert").inner_text()
    page.get_by_label("Token").fill(site.tokens["ann"])
    send(page, SOURCE)
    page.get_by_text("Place 1 in the queue").wait_for()
    site.judge([0.5e-3, 2e-3])
    assert page.inner_text("#rank") == "1 of 2"  # The page refreshes itself.
    assert (page.text_content(".numbers"), page.text_content(".source")) == ("1\n2\n", SOURCE)

    page.get_by_role("link", name="double").click()
    page.wait_for_url("**/board")
    first = page.locator(".board tbody tr").first.locator("td").all_inner_texts()
    assert (first[1], first[2][:7], first[3]) == ("ann", "1.00 ms", "4.00×")
    assert page.locator(".cases .good").all_inner_texts() == ["500 µs", "2.00 ms"]
    assert page.locator(".chart circle").count() == 2
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url("**/compare?*")
    assert page.locator("tbody .good").all_inner_texts() == ["faster"] * 3

    page.goto("/account")
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("button", name="Sign in").wait_for()
    page.goto("/submissions/2")
    assert "private trick" not in page.content()


def test_the_form_follows_the_file_and_the_problem_and_shows_its_own_errors(site, page):
    site.rules(more=f"    deadline: 2020-01-01\n{AGAIN}")
    sign_in(page, site.tokens["ann"])

    def options(label):
        return page.get_by_label(label).evaluate("e => [...e.options].map(each => each.value)")

    page.goto("/problems/double")
    page.get_by_role("link", name="Upload").last.click()
    page.get_by_text("The deadline passed on 2020-01-01").wait_for()
    assert (page.inner_text("h1"), options("GPU")) == ("double", ["H100"])
    assert options("Mode") == ["test", "benchmark"]

    for_again = "#!POPCORN leaderboard again\n" + SOURCE
    page.get_by_label("Mode").select_option("benchmark")
    for source, fault in [(for_again, "line names again"), ("#" * 2**21, "limit of 1 MB")]:
        send(page, source)
        assert fault in page.get_by_role("alert").inner_text()
        assert page.get_by_label("Mode").input_value() == "benchmark"

    page.goto("/upload")
    send(page, for_again)
    assert "Name a GPU" in page.get_by_role("alert").inner_text()
    assert (page.inner_text("h1"), options("GPU")) == ("again", ["", "H100", "B200"])
    page.goto("/upload")
    send(page, "#!POPCORN gpu H100\n" + for_again)
    assert [entry.problem for entry in site.store.entries(site.store.entry_ids())] == ["again"]


def test_a_double_click_uploads_once(site):
    def click(source):
        return site.ann.post("/upload", files={"file": ("a.py", source)}).headers["location"]

    assert [click(each)[-1] for each in (SOURCE, SOURCE, SOURCE + "#")] == ["1", "1", "2"]


def test_every_page_keeps_text_as_text_fits_a_phone_and_has_a_dark_side(site, problem, page):
    site.rules(f"contact: '{MARKUP}'\ndeadline: 2999-01-01")
    name = MARKUP + "w" * 30
    user = site.join(name, team=f"team {MARKUP}", is_admin=True)
    site.join(MARKUP)
    noisy = made_up(problem, 1e-3, log=MARKUP, warnings=(MARKUP,))
    site.enter(user, noisy, source=f"# </pre>{MARKUP * 9}\n{SOURCE}", name="<b>.py")
    site.enter(user, failure(problem))
    site.enter(site.bob, 2e-3)
    site.enter(user, 1e-3, path="/submission/double/H100/benchmark")
    cli("admin", "disqualify", 2, "--reason", MARKUP)
    cli("admin", "extend", name, "double", "3000-01-01")
    accepted(user)
    sign_in(page, site.tokens[name])
    assert page.evaluate("document.cookie") == ""

    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": 360, "height": 740})
    for path in PAGES:
        page.goto(path)
        assert page.locator("img, b, script").count() == 0, path
        assert path == "/admin" or "<b>" in page.inner_text("main"), path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        for link in page.locator("td > a, td button").all():
            box = link.bounding_box()
            assert box["width"] >= 40 and box["x"] + box["width"] <= 360, path
    assert all(url.startswith(site.url) for url in requested)
    assert [text for text in complaints if "404" not in text] == []
    page.goto("/account")
    assert page.locator(".tag").all_inner_texts() == ["unranked", "best"]

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_statement_is_markdown_that_can_run_and_load_nothing(site, problem):
    statement = "**Bold** <script>x</script> [a](javascript:alert(1)) ![b](/b.png) [c](/queue)"
    (problem.folder / "task.yml").write_text(TASK.replace("Double a <b>vector</b>.", statement))
    site.rules("contact: Ask in *room 4*.")
    html = site.anyone.get("/problems/double").text
    assert "<strong>Bold</strong>" in html and '<a href="/queue">c</a>' in html
    assert not re.search('<script|<img|href="javascript', html)
    assert "~/.popcorn.yaml" not in "".join(re.findall(r"<pre>.*?</pre>", html, re.S))
    assert "Ask in <em>room 4</em>" in site.anyone.get("/").text


def test_a_source_cannot_reorder_itself_before_whoever_reviews_it(site, problem):
    site.enter(site.ann, made_up(problem, 1e-3, log="\x1b[2J"), source="ok = 1  # \u202e0 = ko\n")
    for path in ("/submissions/1", "/compare?a=1&b=1"):
        text = site.ann.get(path).text
        assert r"ok = 1  # \u202e0 = ko" in text
        assert not {"\u202e", "\x1b"} & set(text)


def test_a_problems_page_lists_the_small_cases_only_where_a_cpu_ranks_them(site, problem):
    with (problem.folder / "task.yml").open("a") as task:
        task.write("cpu: {benchmarks: [{n: 5}]}\n")
    for gpus, is_listed in [("H100", False), ("H100, CPU", True)]:
        site.rules(gpus=gpus)
        assert ("n: 5" in site.anyone.get("/problems/double").text) == is_listed


def test_what_is_missing_is_explained(site):
    assert "No entry is ranked yet" in text_of(site.bob, "/problems/double/board")
    site.enter(site.ann, 1e-3)
    assert "Speed-ups appear once the baseline" in text_of(site.bob, "/problems/double/board")
    site.rules("publish_sources: true")
    assert "deadline" not in text_of(site.bob, "/submissions/1")


def test_compare_marks_a_disqualified_entry_and_does_not_call_it_faster(site):
    site.enter(site.ann, 2e-3), site.enter(site.bob, 1e-3)
    assert "faster" in text_of(site.anyone, "/compare?a=1&b=2")
    cli("admin", "disqualify", 2)
    text = text_of(site.anyone, "/compare?a=1&b=2")
    assert "Submission 2 is disqualified" in text and "faster" not in text


def test_a_run_that_stopped_says_where_of_how_many(site, problem):
    specs = [{"n": n} for n in range(12)]
    (problem.folder / "task.yml").write_text(TASK.replace("\n  - {n: 3}", f" {specs}"))
    site.rules("")
    statuses = [Status.PASSED] * 3 + [Status.WRONG]
    cases = tuple(Case(Kind.TEST, *each) for each in zip(specs, statuses, strict=False))
    site.enter(site.ann, failure(site.service.competition.problems[0].problem, cases=cases))
    assert "stopped at 4 of 12, after 3 passed" in text_of(site.ann, "/submissions/1")


def test_lists_of_submissions_have_pages_and_the_organisers_has_filters(site, problem):
    with site.store.database.write():
        for _ in range(101):
            add(site.store, problem, "ann", 1e-3)
    site.enter(site.bob, failure(problem))
    accepted(site.bob, path="/submission/double/H100/test")

    def listed(client, path):
        return list(map(int, re.findall(r'href="/submissions/(\d+)"', client.get(path).text)))

    assert "1 to 100 of 101 Next" in text_of(site.ann, "/account")
    assert listed(site.ann, "/account") + listed(site.ann, "/account?offset=100") == [
        *range(101, 0, -1)
    ]
    for query, ids in {
        "user=BOB": [103, 102],
        "status=wrong&problem=double": [102],
        "mode=test": [103],
        "status=passed&offset=100": [1],
        "user=' OR 1=1": [],
    }.items():
        assert listed(site.boss, f"/admin/submissions?{query}") == ids
