"""Hybrid contacts nothing but the hub, and leaves files only in its output and its caches.

strace records the system calls, so native libraries and child processes are seen too. They run in a network namespace
that has only loopback, so nothing is really sent.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

HUB = "http://127.0.0.1:8080"  # the namespace's ports are all free
MANUAL = Path(__file__).parents[2] / "docs" / "your-machine.md"
ISOLATED = ["unshare", "--map-root-user", "--net"]
# A new namespace's loopback is down. This is `ip link set lo up`, and then the rest of the command.
WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
"""
ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\)[^}]*?"([^"]+)"')
CREATED = re.compile(r"O_CREAT.* = \d+<(.+)>$", re.MULTILINE)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="strace and network namespaces are Linux's")


@dataclass
class Trace:
    addresses: set[tuple[str, int]]  # that it connected or sent to, or tried to
    files: set[Path]  # that it left, wherever they are


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home" / "tmp").mkdir(parents=True)
    return (tmp_path / "home").resolve()


@pytest.fixture
def traced(home, tmp_path):
    """traced(*arguments) runs Python in a new home, with none of our variables: some libraries are quiet under CI."""
    if not shutil.which("strace") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("It needs strace, and the right to make a namespace.")

    def run(*arguments):
        logs = tmp_path / "strace"
        logs.mkdir()
        variables = {"HOME": str(home), "TMPDIR": str(home / "tmp"), "HF_ENDPOINT": HUB, "PATH": os.environ["PATH"]}
        variables |= {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1"}
        strace = ["strace", "-ff", "--seccomp-bpf", "-y", "-s0", "-o", logs / "thread"]
        strace += ["-e", "trace=connect,sendto,sendmsg,sendmmsg,/^open"]
        command = [*ISOLATED, sys.executable, "-c", WITH_LOOPBACK, *strace, sys.executable, *arguments]
        result = subprocess.run(command, cwd=home, env=variables, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        calls = "".join(log.read_text() for log in logs.iterdir())
        files = {*map(Path, CREATED.findall(calls)), *home.rglob("*")}
        return Trace({(host, int(port)) for port, host in ADDRESS.findall(calls)}, set(filter(Path.is_file, files)))

    return run


def address(url):
    return urlsplit(url).hostname, urlsplit(url).port


def test_a_fill_a_training_the_demo_and_the_server(traced, tiny, home, tmp_path):
    corpus, report = home / "corpus.txt", tmp_path.resolve() / "report.json"
    corpus.write_text("".join(f"The name number {index} is bound to its class.\n" for index in range(200)))
    trace = traced(Path(__file__).with_name("use_everything.py"), tiny("modernbert"), report)

    found = json.loads(report.read_text())
    assert trace.addresses == {address(url) for url in [HUB, *found["servers"]]}
    for request in found["hub_requests"]:
        assert "/base/encoder" in request["path"]  # the hub also takes usage reports
        assert "torch" not in request["agent"] and "session_id" not in request["agent"]

    caches = re.findall(r"^\| `~/(.+?)`", MANUAL.read_text(encoding="utf-8"), re.MULTILINE)
    folders = [home / name for name in ("run", *caches)]
    assert {file for file in trace.files if not any(map(file.is_relative_to, folders))} == {corpus, report}
    assert "graph.onnx" in {file.name for file in trace.files}  # so ONNX Runtime did run


def test_the_trace_sees_native_connections_datagrams_and_files_outside_the_home(traced, tmp_path):
    stray = tmp_path.resolve() / "stray"
    child = "exec 3<>/dev/tcp/127.0.0.1/4001; echo > $0"
    program = f"""
import socket, subprocess
subprocess.run(["bash", "-c", {child!r}, {str(stray)!r}])
socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("127.0.0.1", 4002))
"""
    assert traced("-c", program) == Trace({("127.0.0.1", 4001), ("127.0.0.1", 4002)}, {stray})


def test_onnx_runtime_stores_a_device_id_without_hybrid(traced):
    """So the first test would notice its telemetry, even one that ended before the first upload."""
    assert "deviceid" in {file.name for file in traced("-c", "import onnxruntime").files}


def test_onnx_runtime_that_was_imported_first_is_told_to_report_nothing(monkeypatch):
    from hybrid.runtime.telemetry import switch_off_telemetry

    calls = []
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", SimpleNamespace(disable_telemetry_events=lambda: calls.append(1)))
    switch_off_telemetry()
    assert calls and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
