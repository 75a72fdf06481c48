"""`hybrid doctor`."""

from typing import Annotated

import typer

from hybrid.cli.commands import Flags
from hybrid.cli.streams import show
from hybrid.requests.models import Hardware


def doctor(hardware: Annotated[Hardware, Flags(Hardware, ("device",))]) -> None:
    """Say which device, dtype and backend will be used and why, and check the kernels. A fault gives status 1."""
    from hybrid.cli.diagnosis import findings

    faulty = False
    for finding in findings(hardware.device):
        show(f"{finding.subject:12}{'FAULT: ' * finding.fault}{finding.verdict}")
        faulty |= finding.fault
    raise typer.Exit(int(faulty))
