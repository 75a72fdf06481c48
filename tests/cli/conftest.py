import io
import sys

import pytest

from hybrid.cli import main


@pytest.fixture
def command(capsys, monkeypatch):
    """command("fill", "A ___") runs `hybrid` in this process, and gives its status, output and errors."""

    def run(*arguments, stdin=""):
        content = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "argv", ["hybrid", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
