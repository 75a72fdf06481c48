"""A stand-in for the Hugging Face hub on this machine, which the real huggingface_hub talks to."""

import base64
import hashlib
import json
from dataclasses import dataclass, field

import huggingface_hub
import pytest
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from hybrid.serve.server import in_background

TOKEN = "hf_stand_in"


@dataclass
class Repository:
    private: bool
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)  # files by commit, oldest first
    requests: list[str] = field(default_factory=list)  # the paths that were asked for
    faults: dict[str, Response] = field(default_factory=dict)  # answers, by a part of the request: "GET /path"

    def commit(self, files):
        self.commits[sha := hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()] = files
        return sha

    def sha(self, revision="main"):
        return list(self.commits)[-1] if revision == "main" else revision

    def files(self, revision="main"):
        return self.commits[self.sha(revision)]


def hub_app(repositories):
    app = FastAPI()
    app.add_exception_handler(KeyError, lambda *_: JSONResponse({"error": "Not found"}, 404))

    @app.middleware("http")
    async def watch(request: Request, answer):
        path = request.url.path
        for repository in (each for name, each in repositories.items() if f"/{name}/" in f"{path}/"):
            repository.requests.append(path)
            for fault in (fault for part, fault in repository.faults.items() if part in f"{request.method} {path}"):
                return fault
        return await answer(request)

    @app.post("/api/repos/create")
    async def create(request: Request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return JSONResponse({"error": "Invalid credentials"}, 401)
        asked = await request.json()
        name = f"{asked.get('organization') or 'me'}/{asked['name']}"
        if not (exists := name in repositories):
            repositories[name] = Repository(asked.get("private", asked.get("visibility") == "private"))
            repositories[name].commit({".gitattributes": b""})
        return JSONResponse({"url": f"{request.base_url}{name}"}, 409 if exists else 200)

    @app.post("/api/validate-yaml")
    async def validate(request: Request):
        assert huggingface_hub.ModelCard((await request.json())["content"]).data is not None
        return {}

    @app.get("/api/models/{user}/{name}")
    @app.get("/api/models/{user}/{name}/revision/{revision}")
    async def info(user: str, name: str, revision: str = "main"):
        repository = repositories[f"{user}/{name}"]
        files = [{"rfilename": path, "size": len(content)} for path, content in repository.files(revision).items()]
        return {
            "id": f"{user}/{name}",
            "sha": repository.sha(revision),
            "private": repository.private,
            "siblings": files,
        }

    @app.get("/api/models/{user}/{name}/tree/{revision}")
    async def tree(user: str, name: str, revision: str):
        files = repositories[f"{user}/{name}"].files(revision).items()
        return [
            {"type": "file", "path": path, "size": len(it), "oid": hashlib.sha1(it).hexdigest()} for path, it in files
        ]

    @app.post("/api/models/{user}/{name}/preupload/{revision}")
    async def preupload(request: Request):
        files = (await request.json())["files"]
        return {"files": [{"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in files]}

    @app.post("/api/models/{user}/{name}/commit/{revision}")
    async def commit(user: str, name: str, request: Request):
        repository = repositories[f"{user}/{name}"]
        files = dict(repository.files())
        for line in map(json.loads, (await request.body()).splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        sha = repository.commit(files)
        return {"commitUrl": f"{request.base_url}{user}/{name}/commit/{sha}", "commitOid": sha}

    @app.api_route("/{user}/{name}/resolve/{revision}/{path:path}", methods=["GET", "HEAD"])
    async def download(user: str, name: str, revision: str, path: str):
        repository = repositories[f"{user}/{name}"]
        content = repository.files(revision)[path]
        headers = {"X-Repo-Commit": repository.sha(revision), "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        return Response(content, headers=headers)

    return app


@pytest.fixture(scope="module")
def hub_server():
    repositories = {}
    with in_background(hub_app(repositories)) as address:
        yield address, repositories


@pytest.fixture
def hub(hub_server, tiny, tmp_path, monkeypatch):
    """The hub's repositories by name. It starts with a tiny encoder, base/encoder."""
    address, repositories = hub_server
    repositories.clear()
    repositories["base/encoder"] = Repository(private=False)
    repositories["base/encoder"].commit({file.name: file.read_bytes() for file in tiny("modernbert").iterdir()})
    settings = {"ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub-cache"), "HF_HUB_OFFLINE": False}
    settings |= {"HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}"}
    for name, value in (settings | {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True}).items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return repositories
