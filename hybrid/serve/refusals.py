"""Every refusal has OpenAI's shape, `{"error": {"message", "type", "param", "code"}}`, so one client reads them all."""

import json
import logging
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from hybrid.errors import HybridError
from hybrid.settings import SettingError

log = logging.getLogger("hybrid")

NOT_AN_OBJECT = 'The body must be a JSON object, such as {"text": "…"}, sent with Content-Type: application/json.'
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Refusal(HybridError):
    """`param` names the parameter that is at fault."""

    def __init__(self, message: str, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        """In ASCII, since it may quote a lone surrogate."""
        return Response(json.dumps(self.body), self.status, HEADERS.get(self.status), "application/json")


def as_refusal(error: Exception) -> Refusal:
    """What a client is told of an error. A fault of the server's own goes to the log."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HybridError):
        return Refusal(str(error), param=error.name if isinstance(error, SettingError) else None)
    if isinstance(error, HTTPException):
        return Refusal(f"{error.detail}. /openapi.json lists the routes and their parameters.", error.status_code)
    if isinstance(error, RequestValidationError):  # a body checks its own fields, so this one was no JSON object
        return Refusal(NOT_AN_OBJECT)
    log.error("A request failed.", exc_info=error)
    return Refusal(f"The server failed on this request ({type(error).__name__}). Its log has the details.", 500)


def add_handlers(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return as_refusal(error).response()

    for kind in HTTPException, RequestValidationError, HybridError, Exception:
        app.add_exception_handler(kind, handle)
