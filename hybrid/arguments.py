"""How the public functions take their arguments: one text, or many."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, get_args, overload

from hybrid.text.files import texts_in

P = ParamSpec("P")
R = TypeVar("R")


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

    results = method.__annotations__["return"]  # `help` should show both forms
    method.__annotations__ |= {"text": str | Iterable[str], "return": get_args(results)[0] | results}
    return cast(OneOrMany[P, R], call)


def listed(text: Any) -> list[str]:
    text = texts_in(text)
    return list(text) if isinstance(text, Iterable) and not isinstance(text, str | bytes) else [text]
