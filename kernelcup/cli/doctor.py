"""`kernelcup doctor`."""

import typer
from rich.table import Table
from rich.text import Text

from kernelcup import records
from kernelcup.cli import arguments
from kernelcup.cli.terminal import console, live_progress, plain, print_json
from kernelcup.judge.doctor import Health, examine

_STYLES = {Health.OK: "green", Health.LIMITED: "yellow", Health.BROKEN: "bold red"}


def command(device: arguments.DeviceFlag = "auto", as_json: arguments.JsonFlag = False) -> None:
    """Say what this machine can do, and how to mend what it cannot. Exits 1 if it is broken."""
    with live_progress() as progress:
        findings = list(examine(device, progress))
    healthy = all(finding.status is not Health.BROKEN for finding in findings)
    if as_json:
        print_json({"schema": 1, "healthy": healthy, "findings": records.to_json(findings)})
    else:
        table = Table.grid(padding=(0, 2))
        for finding in findings:
            status = Text(finding.status, _STYLES[finding.status])
            table.add_row(finding.topic, status, Text(plain(finding.found), overflow="fold"))
            if finding.remedy:
                table.add_row("", "", Text(f"→ {finding.remedy}", "dim", overflow="fold"))
        console().print(table)
    raise typer.Exit(0 if healthy else 1)
