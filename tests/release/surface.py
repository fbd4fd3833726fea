"""What users may rely on: the functions that the docs show, JSON keys, flags and the API's routes.

`python -m tests.release.surface` adds what is new to surface.txt.
"""

import dataclasses
import enum
import inspect
import pkgutil
from pathlib import Path

import typer

from kernelcup.cli.app import app

PINNED = Path(__file__).with_name("surface.txt")

FUNCTIONS = {
    "kernelcup.kernels": "eigh eigh_many eigvalsh mm_mxfp8 moe_align sdpa",
    "kernelcup.kernels.mxfp8": "backends dequantize quantize swizzle unswizzle"
    " StreamConfig WidenConfig",
    "kernelcup.kernels.attention": "DecodeConfig FlashConfig PrefillConfig",
    "kernelcup.kernels.compat": "eigh eigvalsh mm_mxfp8 moe_align_block_size patch_torch"
    " scaled_dot_product_attention",
    "kernelcup.judge": "evaluate Session Session.evaluate",
    "kernelcup.problem": "load_problem",
    "kernelcup.submission": "Submission.read",
    "kernelcup.tuning": "Space Space.choose remembered",
}
# Stored entries import these from outside their snapshot of the library.
IMPORTED = {"kernelcup.tuning": "Table"}
# Their fields are the keys of the JSON that commands print and routes return.
RECORDS = {
    "kernelcup.result": "Result Case Device Secret Status Mode Kind Timer",
    "kernelcup.board.model": "Board Row Standings Run Entry Placing JobStatus JobState Details",
    "kernelcup.board.comparison": "Comparison Difference Disqualification Verdict",
    "kernelcup.server.info": "CompetitionInfo ProblemInfo",
    "kernelcup.server.standings": "OverallStandings OverallRow Award",
    "kernelcup.server.web.api": "QueueInfo",
    "kernelcup.judge.answers": "CaseCheck",
    "kernelcup.batch.ledger": "Outcome",
    "kernelcup.batch.summary": "Summary",
    "kernelcup.tools.nsight": "Counters",
    "kernelcup.tools.sanitize": "Sanitized Finding Tool",
    "kernelcup.runner.timeline": "Timeline Kernel Gap",
    "kernelcup.tools.tune.tuner": "TunedCase",
}


def _named(table):
    for module, names in table.items():
        for name in names.split():
            yield f"{module}.{name}", pkgutil.resolve_name(f"{module}:{name}")


def _python():
    yield from (f"name {name}" for name, _ in _named(IMPORTED))
    for name, thing in _named(FUNCTIONS):
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            by_name = parameter.kind is parameter.KEYWORD_ONLY
            required = "required" if parameter.default is parameter.empty else "optional"
            yield f"parameter {name} {parameter.name} {'keyword' if by_name else place} {required}"


def _keys():
    for _, record in _named(RECORDS):
        if isinstance(record, enum.EnumType):
            yield from (f"value {record.__name__} {member.value}" for member in record)
        else:
            yield from (f"key {record.__name__} {each.name}" for each in dataclasses.fields(record))


def _commands(command, path):
    yield f"command {path}"
    for parameter in command.params:
        flags = [flag for flag in (*parameter.opts, *parameter.secondary_opts) if flag[0] == "-"]
        yield from (f"flag {path} {flag}" for flag in flags)
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from _commands(command.get_command(None, name), f"{path} {name}")


def _routes():
    from kernelcup.server.web import api, popcorn

    for route in (route for module in (api, popcorn) for route in module.router.routes):
        yield from (f"route {method} {route.path}" for method in route.methods)


def surface():
    return {*_python(), *_keys(), *_commands(typer.main.get_command(app), "kernelcup"), *_routes()}


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface())))
