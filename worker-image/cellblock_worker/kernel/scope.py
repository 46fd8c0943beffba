"""Which cell a task or thread belongs to, and how a cell is made to end."""

import ast
import asyncio
import builtins
import contextvars
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from cellblock_worker.errors import Denied

CELL_FILE = "<cell "
_GUARD = "__cellblock_guard__"
_OWNER = "_cellblock_scope"


@dataclass(eq=False)
class Scope:
    """A cell, and whatever it started."""

    id: str
    code: str
    parent: dict[str, Any]
    """The header of its `execute_request`."""
    running: bool = True
    interrupts: int = 0
    denial: str | None = None
    notices: list[str] = field(default_factory=list)
    tasks: WeakSet[asyncio.Task[Any]] = field(default_factory=WeakSet)
    unawaited: dict[object, str] = field(default_factory=dict)

    @property
    def ending(self) -> bool:
        return bool(self.interrupts) or self.denial is not None

    def notice(self, text: str) -> None:
        if self.running and text not in self.notices:
            self.notices.append(text)

    def cancel_tasks(self) -> None:
        for task in list(self.tasks):
            if not task.done() and not task.get_loop().is_closed():
                task.get_loop().call_soon_threadsafe(task.cancel)


_scope: contextvars.ContextVar[Scope] = contextvars.ContextVar("scope")
_latest: Scope | None = None
_denied: WeakKeyDictionary[object, str] = WeakKeyDictionary()
"""Tasks and threads that outlived their cell and were then denied."""
_shielded: set[object] = set()


def enter(scope: Scope) -> contextvars.Context:
    """The context in which to run the cell."""
    global _latest
    _latest = scope
    context = contextvars.copy_context()
    context.run(_scope.set, scope)
    return context


def owner(worker: object) -> Scope | None:
    return getattr(worker, _OWNER, None)


def current() -> Scope | None:
    running = _latest if _latest and _latest.running else None
    return _scope.get(None) or owner(threading.current_thread()) or running


def _worker() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


def deny(reason: str) -> Denied:
    """Mark the caller's cell as ending, or only the caller if its cell is over."""
    scope = current()
    if scope and scope.running:
        scope.denial = reason
    elif (worker := _worker()) is not threading.main_thread():
        _denied[worker] = reason
    return Denied(reason)


def guard() -> None:
    """Raise again what the caller has just caught, if it is not allowed to go on."""
    scope = current()
    if scope and scope.denial is not None:
        raise Denied(scope.denial) from None
    if scope and scope.interrupts:
        raise KeyboardInterrupt from None
    if _denied and (reason := _denied.get(_worker())) is not None:
        raise Denied(reason) from None


class Guards(ast.NodeTransformer):
    """Calls `guard` wherever a cell's code could swallow an exception."""

    def _call(self, at: ast.AST) -> ast.stmt:
        call = ast.Expr(ast.Call(ast.Name(_GUARD, ast.Load()), [], []))
        for node in ast.walk(call):
            ast.copy_location(node, at)
        return call

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, self._call(node.type or node.body[0]))
        return node

    def visit_With(self, node: ast.With | ast.AsyncWith) -> list[ast.stmt]:
        self.generic_visit(node)
        return [node, self._call(node.items[0].context_expr)]

    visit_AsyncWith = visit_With


def shielded(function: Callable[..., None]) -> Callable[..., None]:
    """An interrupt is not raised inside this function; the bridge sends another soon."""
    _shielded.add(function.__code__)
    return function


def on_interrupt(_: int, frame: FrameType | None) -> None:
    """Raises only under a cell's code: anywhere else, it would break the kernel."""
    scope = _latest
    if scope is None or not scope.running:
        return
    scope.interrupts += 1
    scope.cancel_tasks()
    # An older cell's task is left alone, unless it is what keeps this cell from ending.
    if current() is not scope and scope.interrupts == 1:
        return
    while frame and frame.f_code not in _shielded:
        if frame.f_code.co_filename.startswith(CELL_FILE):
            raise KeyboardInterrupt
        frame = frame.f_back


def install(loop: asyncio.AbstractEventLoop) -> None:
    setattr(builtins, _GUARD, guard)
    loop.set_task_factory(_make_task)
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_in_scope(thread: threading.Thread) -> None:
        setattr(thread, _OWNER, current())
        start(thread)

    # A pool's threads serve later cells too, so its work belongs to whoever submits it.
    @functools.wraps(submit)  # type: ignore[arg-type]
    def submit_in_scope(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, _run_in, current(), functools.partial(work, *args, **kwargs))

    threading.Thread.start = start_in_scope  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[method-assign,assignment]


def _run_in(scope: Scope | None, work: Callable[[], object]) -> object:
    thread = threading.current_thread()
    setattr(thread, _OWNER, scope)
    _denied.pop(thread, None)
    return work()


def _make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    task = asyncio.Task(coroutine, loop=loop, **options)
    context = options.get("context")
    if scope := (_scope.get(None) if context is None else context.get(_scope)):
        scope.tasks.add(task)
        setattr(task, _OWNER, scope)
    return task
