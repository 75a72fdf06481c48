"""The API tab: a request for each operation, ready to run.

It stands in for Gradio's own API page, whose curl commands fail in bash and whose examples know nothing of a login.
"""

import json
import shlex
from typing import Any

from hybrid.demo.markup import Html, Updates, card, label, note, tag
from hybrid.errors import HybridError

CLIENTS = ("curl", "Python", "gradio_client")
LOGIN = "HYBRID_LOGIN"
BODIES: dict[str, dict[str, Any]] = {
    "/fill": {"text": "She poured ___ and sat down.", "top": 3},
    "/complete": {"text": "It was a beauti", "after": " day."},
    "/rephrase": {"text": "The results were good.", "words": "good"},
    "/proofread": {"text": "He is taller then me."},
    "/generate": {"text": "The storm had passed, and", "max_tokens": 20},
    "/score": {"text": "The capital of France is Rome."},
}
GRADIO_ENDPOINTS = ("/fill", "/generate", "/score")


def snippets(client: str, address: str, login: bool) -> Updates:
    """`address` is the server's as the browser knows it, which may be a proxy's."""
    if client not in CLIENTS:
        raise HybridError(f"There is no client {client!r}. Choose from {', '.join(CLIENTS)}.")
    write = {"curl": _curl, "Python": _httpx, "gradio_client": _gradio_client}[client]
    shown: list[Html] = []
    if login:
        shown.append(note(f"This server asks for a login. Set the environment variable {LOGIN} to USER:PASSWORD."))
    for route in GRADIO_ENDPOINTS if client == "gradio_client" else BODIES:
        shown += label(route[1:]), tag("pre", "hy-code", write(address.rstrip("/"), route, login))
    yield {"html": card(*shown)}


def _curl(address: str, route: str, login: bool) -> str:
    header = f' -H "Authorization: Bearer ${LOGIN}"' if login else ""
    command = f"curl {shlex.quote(address + route)} -H 'Content-Type: application/json'{header}"
    return f"{command} \\\n  -d {shlex.quote(json.dumps(BODIES[route]))}"


def _httpx(address: str, route: str, login: bool) -> str:
    header = f', headers={{"Authorization": "Bearer " + os.environ["{LOGIN}"]}}' if login else ""
    return (
        f"{'import os; ' * login}import httpx\n"
        f"body = {json.dumps(BODIES[route])}\n"
        f"print(httpx.post({json.dumps(address + route)}, json=body{header}, timeout=None).json())"
    )


def _gradio_client(address: str, route: str, login: bool) -> str:
    auth = f', auth=tuple(os.environ["{LOGIN}"].split(":", 1))' if login else ""
    arguments = ", ".join(f"{name}={json.dumps(value)}" for name, value in BODIES[route].items())
    return (
        f"{'import os; ' * login}from gradio_client import Client\n"
        f"client = Client({json.dumps(address)}{auth})\n"
        f'print(client.predict({arguments}, api_name="{route}"))'
    )
