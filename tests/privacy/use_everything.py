"""A user's program: it fills, trains, and runs the demo and the server, with a model from a stand-in for the hub.

Its arguments are that model's folder and a file for its report. The stand-in listens at HF_ENDPOINT.
"""

import json
import os
import runpy
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

# A user may import these first, and they read their settings as they are imported.
import gradio_client
import httpx
import huggingface_hub.constants  # noqa: F401
import transformers  # noqa: F401
import uvicorn

from hybrid.cli import app
from hybrid.demo import Shelf, build_page, serve
from hybrid.serve import build_app, listen
from hybrid.serve.server import in_background

MODEL, RUN, TEXT = "base/encoder", "run", "The name is ___ to the class."


def start_hub(model: Path) -> list[dict[str, str]]:
    """Gives the list in which it notes each request."""
    stand_in = runpy.run_path(str(Path(__file__).parents[1] / "sharing" / "conftest.py"))
    repository, requests = stand_in["Repository"](private=False), []
    repository.commit({file.name: file.read_bytes() for file in model.iterdir()})
    hub = stand_in["hub_app"]({MODEL: repository})

    async def noting(scope, receive, send):
        requests.append({"path": scope["path"], "agent": dict(scope["headers"])[b"user-agent"].decode()})
        await hub(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(noting, lifespan="off", log_level="error"))
    listener = listen(port=urlsplit(os.environ["HF_ENDPOINT"]).port)
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return requests


def main(model: str, report: str) -> None:
    requests = start_hub(Path(model))
    app(["fill", TEXT, "--model", MODEL], standalone_mode=False)
    app(["pretrain", "corpus.txt", "--encoder", MODEL, "--steps", "2", "--out", RUN], standalone_mode=False)

    page = build_page(Shelf([RUN], peer=""))
    demo = serve(page, block=False)
    for path in "", "config", "theme.css", "gradio_api/info":
        httpx.get(demo + path).raise_for_status()
    client = gradio_client.Client(demo, analytics_enabled=False, httpx_kwargs={"timeout": 300})
    assert client.predict(TEXT, RUN, 1, 2, api_name="/fill")
    client.close()
    page.close()

    with in_background(build_app([RUN])) as server:
        asked = {"model": RUN, "prompt": "The name", "max_tokens": 2}
        httpx.post(f"{server}/v1/completions", json=asked, timeout=300).raise_for_status()

    Path(report).write_text(json.dumps({"servers": [demo, server], "hub_requests": requests}))


if __name__ == "__main__":
    main(*sys.argv[1:])
