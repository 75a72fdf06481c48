"""Every refusal has OpenAI's shape, `{"error": {"message", "type", "param", "code"}}`, so one client reads them all."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from hybrid.errors import HybridError

NOT_AN_OBJECT = 'The body must be a JSON object, such as {"text": "…"}, sent with Content-Type: application/json.'


class Refusal(HTTPException):
    """`param` names the parameter that is at fault."""

    def __init__(self, message: str, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
        super().__init__(status, message, headers)
        self.param, self.code = param, code

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status_code >= 500 else "invalid_request_error"
        message = self.detail.encode(errors="backslashreplace").decode()  # it may quote a lone surrogate
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status_code, self.headers)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(f"{error.detail}. /openapi.json lists the routes and their parameters.", error.status_code)
    if isinstance(error, RequestValidationError):
        return _invalid(error.errors())
    if isinstance(error, HybridError):
        return Refusal(str(error))
    return Refusal("The server failed on this request. Its log has the reason.", 500)


def add_handlers(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> JSONResponse:
        return as_refusal(error).response()

    for kind in HTTPException, RequestValidationError, HybridError, Exception:
        app.add_exception_handler(kind, handle)


def _invalid(faults: Sequence[Mapping[str, Any]]) -> Refusal:
    """Of pydantic's faults, those of the first parameter. One that may have several types has a fault for each."""
    first, place = faults[0], faults[0]["loc"][:2]
    if first["type"] == "json_invalid" or len(place) < 2:
        return Refusal(NOT_AN_OBJECT)
    name = str(place[1])
    if first["type"] == "extra_forbidden":
        name = ".".join(map(str, first["loc"][1:]))
        message = f"This route has no parameter '{name}'. /openapi.json lists those that it has."
        return Refusal(message, param=name, code="unknown_parameter")
    if first["type"] == "missing":
        return Refusal(f"The request has no '{name}'. Add it.", param=name)
    wanted = dict.fromkeys(fault["msg"].removeprefix("Input ") for fault in faults if fault["loc"][:2] == place)
    return Refusal(f"{name}: {', or '.join(wanted)}.", param=name)
