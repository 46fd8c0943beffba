"""Coroutines that say so when the `await` was forgotten."""

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, NoReturn, ParamSpec, TypeVar

from cellblock_worker.kernel import scope

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Call(Coroutine[Any, Any, Result]):
    def __init__(self, name: str, begin: Callable[[], Coroutine[Any, Any, Result]]) -> None:
        self._name = name
        # Made only when it starts, so that the cell's notice takes the place of Python's warning.
        self._coroutine = functools.cache(begin)
        self._key = object()
        self._cell = scope.current()
        if self._cell and self._cell.running:
            self._cell.unawaited[self._key] = name

    def _started(self) -> Coroutine[Any, Any, Result]:
        if self._cell:
            self._cell.unawaited.pop(self._key, None)
        return self._coroutine()

    def __await__(self) -> Generator[Any, None, Result]:
        return (yield from self._started().__await__())

    def send(self, value: Any) -> Any:
        return self._started().send(value)

    def throw(self, *error: Any) -> Any:
        return self._started().throw(*error)

    def close(self) -> None:
        self._started().close()

    def __repr__(self) -> str:
        return f"<{self._name}(...) has not run: write `await {self._name}(...)`>"

    def _advice(self) -> str:
        return f"{self._name}(...) must be awaited first: `result = await {self._name}(...)`"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else self._advice())

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError(self._advice())

    def __reduce__(self) -> NoReturn:
        raise TypeError(self._advice())


def awaited(
    name: str,
) -> Callable[
    [Callable[Arguments, Coroutine[Any, Any, Result]]], Callable[Arguments, Call[Result]]
]:
    """Mark an async function of the API, which cells know as `name`."""

    def decorate(
        function: Callable[Arguments, Coroutine[Any, Any, Result]],
    ) -> Callable[Arguments, Call[Result]]:
        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Call[Result]:
            return Call(name, lambda: function(*args, **kwargs))

        return call

    return decorate
