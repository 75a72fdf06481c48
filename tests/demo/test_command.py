"""`hybrid demo`, as a user starts it."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
from typer.testing import CliRunner

from hybrid import HybridError
from hybrid.cli import app


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--auth", "ada"], "USER:PASSWORD"), (["--port", "70000"], "65535"), (["--model", "./absent"], "no folder")],
)
def test_wrong_flags_are_explained(flags, message):
    with pytest.raises(HybridError, match=message):
        CliRunner().invoke(app, ["demo", *flags], catch_exceptions=False)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGINT to send")
def test_it_serves_on_gradios_port_until_ctrl_c(pairing, free_port, until):
    port = free_port()
    environment = os.environ | {"GRADIO_SERVER_PORT": str(port), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-m", "hybrid", "demo", "--model", pairing]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits a deaf ear
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, preexec_fn=listen) as server:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in server.stdout)
            with httpx.Client(base_url=f"http://127.0.0.1:{port}/gradio_api/call/", timeout=120) as web:
                event = web.post("v2/fill", json={"text": "It {is|was} so."}).json()["event_id"]
                assert "It was so." in (answer := web.get(f"fill/{event}").text) and "It is so." in answer
                long = {"text": ["It ___ and ___."] * 64, "min_tokens": 48, "max_tokens": 48}
                with ThreadPoolExecutor(1) as pool:
                    in_hand = pool.submit(web.post, f"http://127.0.0.1:{port}/fill", json=long)
                    until(lambda: web.get(f"http://127.0.0.1:{port}/health").json()["running"])
                    server.send_signal(signal.SIGINT)
                    assert "is stopping" in in_hand.result().json()["error"]["message"]
            assert server.wait(120) == 0
        finally:
            server.kill()
