"""How many requests a second `hybrid serve` answers, for one client and for several at once."""

import json
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import psutil

from hybrid.errors import HybridError
from hybrid.serve import build_app
from hybrid.serve.server import in_background
from hybrid.training.corpus import python_docs
from hybrid_kernels.bench.command import Command, Option
from hybrid_kernels.bench.records import describe_machine, markdown_table

WORDS, NEW_TOKENS = 12, 24


class Serve(Command):
    options = (
        Option("--model", help="default: the shipped pairing"),
        Option("--routes", ["generate"], choices=["generate", "fill", "embed", "score"]),
        Option("--clients", [1, 8]),
        Option("--requests", 4, "that each client sends in turn"),
        Option("--device", "auto"),
    )

    def run(self) -> None:
        args, machine = self.args, describe_machine()
        print(f"{args.model or 'The shipped pairing'}, on {machine['cpu']} with {machine['threads']} threads\n")
        rows = [["route", "clients", "requests a second", "against the first", "median wait", "memory"]]
        with in_background(build_app([args.model] if args.model else [], device=args.device)) as address:
            for route in args.routes:
                _send(address, route, _bodies(route, 1))  # the first call makes what later ones reuse
                first = None
                for clients in args.clients:
                    rate, wait = _measure(address, route, clients, args.requests)
                    first, megabytes = first or rate, psutil.Process().memory_info().rss / 1e6
                    figures = f"{rate:.2f}", f"{rate / first:.1f}×", f"{wait:.2f} s", f"{megabytes:,.0f} MB"
                    rows.append([f"/{route}", str(clients), *figures])
        print(markdown_table(rows, text_columns=1))


def _measure(address: str, route: str, clients: int, requests: int) -> tuple[float, float]:
    """Requests a second, and the median seconds that one took."""
    bodies, began = _bodies(route, clients * requests), time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        shares = pool.map(lambda client: _send(address, route, bodies[client::clients]), range(clients))
        waits = [wait for share in shares for wait in share]
    return len(bodies) / (time.perf_counter() - began), statistics.median(waits)


def _bodies(route: str, count: int) -> list[dict[str, Any]]:
    """Openings of the paragraphs of Python's documentation, all of one length in words."""
    paragraphs = (text.split() for text in python_docs() if "__" not in text)
    openings = [words[:WORDS] for words in paragraphs if len(words) >= WORDS and "".join(words[:WORDS]).isalpha()]
    chosen = [openings[index % len(openings)] for index in range(count)]
    if route == "fill":
        return [{"text": " ".join([*words[:5], "___", *words[7:]])} for words in chosen]
    settings = {"min_tokens": NEW_TOKENS, "max_tokens": NEW_TOKENS} if route == "generate" else {}
    return [{"text": " ".join(words), **settings} for words in chosen]


def _send(address: str, route: str, bodies: Sequence[dict[str, Any]]) -> list[float]:
    waits = []
    with closing(HTTPConnection(urlsplit(address).netloc)) as connection:
        for body in bodies:
            began = time.perf_counter()
            connection.request("POST", f"/{route}", json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = json.load(response)
            if response.status != 200:
                raise HybridError(answer["error"]["message"])
            waits.append(time.perf_counter() - began)
    return waits
