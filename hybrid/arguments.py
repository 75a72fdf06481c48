"""How the public functions take their arguments: one text or many, and settings by keyword."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, get_args, overload

from hybrid.settings import Request
from hybrid.text.files import texts_in

P = ParamSpec("P")
R = TypeVar("R")
Q = TypeVar("Q", bound=Request)


class OneOrMany(Protocol[P, R]):
    @overload
    def __call__(self, text: str, *args: P.args, **kwargs: P.kwargs) -> R: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, text: Iterable[str], *args: P.args, **kwargs: P.kwargs) -> list[R]: ...


def one_or_many(method: Callable[Concatenate[Any, list[str], P], list[R]]) -> OneOrMany[P, R]:
    """Let a method that is written for a list of texts take one text too, and then give one result."""

    @functools.wraps(method)
    def call(self: Any, text: str | Iterable[str], *args: P.args, **kwargs: P.kwargs) -> R | list[R]:
        results = method(self, listed(text), *args, **kwargs)
        return results[0] if isinstance(text, str) else results

    signature = inspect.signature(method)  # `help` should show both forms
    this, texts, *rest = signature.parameters.values()
    call.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[this, texts.replace(annotation=str | Iterable[str]), *rest],
        return_annotation=get_args(signature.return_annotation)[0] | signature.return_annotation,
    )
    return cast(OneOrMany[P, R], call)


@overload
def with_request(function: Callable[Concatenate[Q, P], R]) -> Callable[P, R]: ...
@overload
def with_request(function: Callable[Concatenate[Any, Q, P], R]) -> Callable[Concatenate[Any, P], R]: ...
def with_request(function: Callable[..., R]) -> Callable[..., R]:
    """Fill the function's parameter `request`, which callers don't see, with the settings that they give.

    The function spells out its keywords for editors and for `help`, but reads them only from the request.
    """
    signature = inspect.signature(function)
    model, place = signature.parameters["request"].annotation, list(signature.parameters).index("request")
    public = signature.replace(parameters=[each for each in signature.parameters.values() if each.name != "request"])

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> R:
        given = public.bind(*args, **kwargs).arguments
        settings = {name: value for name, value in given.items() if name in model.model_fields}
        request = model.model_validate(settings | given.get("others", {}))
        return function(*args[:place], request, *args[place:], **kwargs)

    call.__signature__ = public  # type: ignore[attr-defined]
    return call


def listed(text: Any) -> list[str]:
    text = texts_in(text)
    return list(text) if isinstance(text, Iterable) and not isinstance(text, str | bytes) else [text]
