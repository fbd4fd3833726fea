"""The pages, in headless Chromium."""

import pytest

from tests.board.support import add, failure, made_up
from tests.server.support import SOURCE, accepted

MARKUP = '<img src=x onerror="alert(1)"><b>'
PAGES = [
    *("/", "/problems/double", "/problems/double/board?all=1", "/submissions/1", "/submissions/2"),
    *("/compare?a=1&b=3", "/queue", "/upload", "/account", "/problems/<b>"),
]


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=site.url) as context:
        context.set_default_timeout(120_000)
        yield context.new_page()


def test_upload_a_file_and_read_the_board(site, problem, page, tmp_path):
    add(site.store, problem, "kernelcup:slow", 4e-3)
    (tmp_path / "mine.py").write_text(SOURCE)

    def send(token):
        page.goto("/problems/double")
        page.get_by_role("link", name="form").click()
        page.get_by_label("Token").fill(token)
        page.get_by_label("File").set_input_files(tmp_path / "mine.py")
        page.get_by_role("button", name="Submit").click()

    send("kc_wrong")
    page.get_by_text("The token is wrong").wait_for()
    send(site.tokens["ann"])
    page.get_by_text("Place 1 in the queue").wait_for()
    site.judge([0.5e-3, 2e-3])
    assert page.inner_text("#rank") == "1 of 2"  # The page refreshes itself.
    assert page.text_content(".source") == SOURCE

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


def test_every_page_keeps_text_as_text_fits_a_phone_and_has_a_dark_side(site, problem, page):
    site.ann = site.join(name := MARKUP + "w" * 30)
    token = site.tokens[name]
    noisy = made_up(problem, 1e-3, log=MARKUP, warnings=(MARKUP,))
    site.enter(site.ann, noisy, source=f"# </pre>{MARKUP * 9}", name="<b>.py")
    site.enter(site.ann, failure(problem))
    site.enter(site.bob, 2e-3)
    site.store.disqualify(2, MARKUP)
    accepted(site.ann)
    page.goto("/account")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()
    assert page.evaluate("document.cookie") == ""

    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": 360, "height": 740})
    for path in PAGES:
        page.goto(path)
        assert page.locator("img, b, script").count() == 0, path
        assert "<b>" in page.inner_text("body"), path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert all(url.startswith(site.url) for url in requested)
    assert [text for text in complaints if "404" not in text] == []

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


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
