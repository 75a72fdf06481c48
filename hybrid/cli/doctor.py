"""`hybrid doctor`."""

import typer

from hybrid.cli.options import Device
from hybrid.cli.streams import show


def doctor(device: Device = "auto") -> None:
    """Say which device, dtype and backend will be used and why, and check the kernels. A fault gives status 1."""
    from hybrid.diagnosis import findings

    faulty = False
    for finding in findings(device):
        show(f"{finding.subject:12}{'FAULT: ' * finding.fault}{finding.verdict}")
        faulty |= finding.fault
    raise typer.Exit(int(faulty))
