"""The organisers' pages. Each of their forms is one action of `Organiser`."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Response

from kernelcup.board import names
from kernelcup.server import audit_log, listing, similarity
from kernelcup.server.accounts import User
from kernelcup.server.organiser import Organiser, notices
from kernelcup.server.queue import MODES
from kernelcup.server.web.api import Offset
from kernelcup.server.web.page import ROWS, Field, Page, ThisPage


async def _organiser(page: ThisPage) -> Organiser:
    return page.service.organiser(page.visitor)


def _user(user_id: int, page: ThisPage) -> User:
    return page.service.accounts.by_id(user_id)


Admin = Annotated[Organiser, Depends(_organiser)]
Subject = Annotated[User, Depends(_user)]

router = APIRouter(prefix="/admin", include_in_schema=False, dependencies=[Depends(_organiser)])


@router.get("")
def overview(page: ThisPage) -> Response:
    service = page.service
    problems = [
        (service.problem_info(hosted, None), service.extensions.last_deadline(hosted))
        for hosted in service.competition.problems
    ]
    found = list(notices(service.store, service.competition))
    return page.show("admin/overview.html", problems=problems, notices=found)


@router.post("/rejudge")
def rejudge_outdated(page: ThisPage, organiser: Admin) -> Response:
    return page.back(organiser.rejudge_outdated(page.service.competition))


@router.post("/final-rejudge")
def rejudge_final(page: ThisPage, organiser: Admin, problem: Field = "") -> Response:
    return page.back(organiser.rejudge_final(page.service.competition, problem))


@router.get("/submissions")
def submissions(
    page: ThisPage,
    user: str = "",
    problem: str = "",
    mode: str = "",
    status: str = "",
    offset: Offset = 0,
) -> Response:
    found = page.service.accounts.find(user)
    entrant = found.entrant if isinstance(found, User) else found.name if found else user.strip()
    filters = {"user": entrant, "problem": problem, "mode": mode, "status": status}
    rows, total = listing.newest_first(page.service.store.database, ROWS, offset, **filters)
    return page.show(
        "admin/submissions.html",
        filters=filters,
        modes=MODES,
        statuses=listing.STATUSES,
        rows=rows,
        total=total,
        offset=offset,
    )


@router.post("/submissions/{submission_id}/disqualify")
def disqualify(
    submission_id: int, page: ThisPage, organiser: Admin, reason: Field = ""
) -> Response:
    return page.back(organiser.disqualify(submission_id, reason))


@router.post("/submissions/{submission_id}/reinstate")
def reinstate(submission_id: int, page: ThisPage, organiser: Admin) -> Response:
    return page.back(organiser.reinstate(submission_id))


@router.post("/submissions/{submission_id}/rejudge")
def rejudge(submission_id: int, page: ThisPage, organiser: Admin) -> Response:
    return page.back(organiser.rejudge([submission_id]))


@router.get("/users")
def users(page: ThisPage, search: str = "", offset: Offset = 0) -> Response:
    wanted = names.folded(search)
    found = [
        user
        for user in sorted(page.service.accounts.users(), key=lambda user: names.folded(user.name))
        if wanted in names.folded(user.name) or wanted in names.folded(user.team)
    ]
    return page.show("admin/users.html", users=found, search=search, offset=offset)


@router.post("/users")
def add_user(
    page: ThisPage,
    organiser: Admin,
    name: Field = "",
    team: Field = "",
    is_admin: Annotated[bool, Form()] = False,
) -> Response:
    return _token_page(page, name, organiser.add_user(name, is_admin=is_admin, team=team))


@router.get("/users/{user_id}")
def user(page: ThisPage, user: Subject) -> Response:
    service = page.service
    return page.show(
        "admin/user.html",
        user=user,
        members=service.accounts.members(user.team),
        extensions=[e for e in service.extensions.listing() if e.name in (user.name, user.team)],
    )


@router.post("/users/{user_id}/new-token")
def new_token(page: ThisPage, organiser: Admin, user: Subject) -> Response:
    issue = organiser.restore_user if user.is_removed else organiser.new_token
    return _token_page(page, user.name, issue(user.name))


@router.post("/users/{user_id}/revoke")
def revoke(page: ThisPage, organiser: Admin, user: Subject) -> Response:
    return page.back(organiser.revoke(user.name))


@router.post("/users/{user_id}/remove")
def remove(page: ThisPage, organiser: Admin, user: Subject) -> Response:
    return page.back(organiser.remove_user(user.name))


@router.post("/users/{user_id}/team")
def set_team(page: ThisPage, organiser: Admin, user: Subject, team: Field = "") -> Response:
    return page.back(organiser.set_team(user.name, team))


@router.post("/rename")
def rename(page: ThisPage, organiser: Admin, name: Field = "", new_name: Field = "") -> Response:
    return page.back(organiser.rename(name, new_name))


@router.get("/extensions")
def extensions(page: ThisPage) -> Response:
    return page.show("admin/extensions.html", extensions=page.service.extensions.listing())


@router.post("/extensions")
def extend(
    page: ThisPage, organiser: Admin, name: Field = "", problem: Field = "", until: Field = ""
) -> Response:
    return page.back(organiser.extend(name, page.service.competition.named(problem), until))


@router.post("/extensions/withdraw")
def withdraw(page: ThisPage, organiser: Admin, name: Field = "", problem: Field = "") -> Response:
    return page.back(organiser.withdraw_extension(name, problem))


@router.get("/similar")
def similar(page: ThisPage, offset: Offset = 0) -> Response:
    matches = similarity.matches(page.service.store, page.service.competition)
    return page.show("admin/similar.html", matches=matches, offset=offset)


@router.get("/log")
def log(page: ThisPage, offset: Offset = 0) -> Response:
    actions, total = audit_log.newest_first(page.service.store.database, ROWS, offset)
    return page.show("admin/log.html", actions=actions, total=total, offset=offset)


def _token_page(page: Page, name: str, token: str) -> Response:
    """Not a redirect, which would have to carry the token in a cookie or an address."""
    return page.show("admin/token.html", user=page.service.accounts.user(name), token=token)
