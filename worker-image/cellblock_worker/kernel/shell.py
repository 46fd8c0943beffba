"""IPython's shell, less what only a person at a notebook needs."""

# mypy: allow-untyped-calls, no-warn-return-any

import ast
import errno
import hashlib
import os
import subprocess
import sys
import traceback
from base64 import b64encode
from types import CodeType
from typing import Any

from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from traitlets import Type

from cellblock_worker.jupyter import MAX_IMAGE_CHARS, Message
from cellblock_worker.kernel import scope

MAX_TEXT = 4 << 20
IMAGE_TYPES = ("image/png", "image/jpeg")
_LONGEST_ARGUMENT = 100_000
_OURS = (os.path.dirname(__file__), os.path.dirname(os.path.dirname(__file__)))
_NOTICES = {
    errno.ENOSPC: "A disk is full: there is no space left. Delete some files.",
    errno.EAGAIN: "The sandbox may have reached its limit on processes and threads.",
}


class Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        # By content, so that a function restored from a snapshot never shows another cell's lines.
        return f"{scope.CELL_FILE}{hashlib.sha256(raw_code.encode()).hexdigest()[:6]}>"

    def ast_parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> ast.AST:
        # IPython's flags, meant for a prompt, turn "'(' was never closed" into "incomplete input".
        return ast.parse(source, filename, symbol)


def _bounded(text: str) -> str:
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]}\n[…]\n{text[-half:]}"


def _publish(shell: Any, kind: str, content: Message) -> None:
    if (cell := scope.current()) and cell.running:
        shell.kernel.iopub_socket.publish(kind, content, cell.parent)


def _image(data: Message) -> Message:
    for kind in IMAGE_TYPES:
        if image := data.get(kind):
            text = b64encode(image).decode() if isinstance(image, bytes) else str(image)
            # One character too many is enough for the bridge to refuse it and say so.
            return {kind: text[: MAX_IMAGE_CHARS + 1]}
    return {}


class Value(DisplayHook):
    """Publishes a cell's last value. It is kept as `_` until the next, and not in `Out`."""

    def __call__(self, result: object = None) -> None:
        cell = scope.current()
        if result is None or cell is None or cell.code.rstrip().endswith(";"):
            return
        shell: Any = self.shell
        if shell.user_ns.get("_") is shell.user_ns_hidden.get("_"):
            shell.push({"_": result}, interactive=False)
        data, _ = self.compute_format_data(result)
        shown = {"text/plain": _bounded(data.get("text/plain", "")), **_image(data)}
        _publish(self.shell, "execute_result", {"data": shown, "metadata": {}})


class Displays(DisplayPublisher):
    def publish(self, data: Message, *_: Any, **__: Any) -> None:
        if image := _image(data):
            _publish(self.shell, "display_data", {"data": image, "metadata": {}})
        elif "text/plain" in data:
            print(data["text/plain"])

    def clear_output(self, wait: bool = False) -> None:
        pass


class Shell(ZMQInteractiveShell):
    displayhook_class = Type(Value)  # type: ignore[assignment]
    display_pub_class = Type(Displays)  # type: ignore[assignment]

    db: dict[str, object] = {}

    def init_ipython_dir(self, ipython_dir: object) -> None:
        """No profile: nothing that a cell wrote is loaded, and a full /tmp stops no restart."""

    def init_profile_dir(self, profile_dir: object) -> None:
        pass

    def init_completer(self) -> None:
        pass

    def init_environment(self) -> None:
        os.environ.update(PAGER="cat", GIT_PAGER="cat")
        os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")

    def init_magics(self) -> None:
        super().init_magics()
        self.register_magic_function(self._bash, "cell", "bash")

    def _bash(self, line: str, script: str) -> None:
        """Run the cell with bash. A status other than 0 is an error."""
        if line.strip() or len(script.encode()) > _LONGEST_ARGUMENT:
            self.run_cell_magic("script", f"bash {line}", script)
        elif status := subprocess.call(["bash", "-c", script]):
            raise subprocess.CalledProcessError(status, "bash")

    def system(self, cmd: str) -> None:
        """`!command`, on the cell's own pipes and not on a terminal."""
        command = self.var_expand(cmd, depth=1)
        self.user_ns["_exit_code"] = subprocess.call(["bash", "-c", command])

    def set_parent(self, parent: object) -> None:
        """The scope knows the parent, in threads too."""

    def transform_cell(self, raw_cell: str) -> str:
        # Looking for IPython's syntax takes longer than running most cells. A lone name, such
        # as `ls`, is valid Python and may yet be a magic.
        try:
            ast.parse(raw_cell)
        except (SyntaxError, ValueError):
            return super().transform_cell(raw_cell)
        word = raw_cell.split(maxsplit=1)[:1]
        if word and word[0] in self.magics_manager.magics["line"]:
            return super().transform_cell(raw_cell)
        return raw_cell

    def transform_ast(self, node: ast.Module) -> ast.Module:
        cell = scope.current()
        if cell is None or "except" in cell.code or "with" in cell.code:
            node = scope.Guards().visit(node)
        return super().transform_ast(node) if self.ast_transformers else node

    async def run_code(
        self, code_obj: CodeType, result: Any = None, *, async_: bool = False
    ) -> bool:
        """True if it raised."""
        try:
            scope.guard()
            outcome = eval(code_obj, self.user_global_ns, self.user_ns)
            if async_:
                await outcome
        except BaseException as error:
            if self.kernel.iopub_socket.forked:
                os._exit(error.code if _is_exit_status(error) else 1)  # type: ignore[attr-defined]
            _explain(error)
            if not (isinstance(error, SystemExit) and not error.code):
                self.showtraceback()
                if result is not None:
                    result.error_in_exec = error
            return True
        return False

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if error is None:
            return
        report = traceback.TracebackException.from_exception(error)
        frames = list(report.stack)
        starts = [i for i, frame in enumerate(frames) if frame.filename.startswith(scope.CELL_FILE)]
        if starts or isinstance(error, SyntaxError | UsageError):
            frames = frames[starts[0] :] if starts else []
        report.stack[:] = [frame for frame in frames if not _is_plumbing(frame.filename)]
        content = {"ename": type(error).__name__, "traceback": [_bounded("".join(report.format()))]}
        _publish(self, "error", content)

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror


def _is_exit_status(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and isinstance(error.code, int)


def _is_plumbing(filename: str) -> bool:
    return os.path.dirname(filename) in _OURS or "/IPython/core/" in filename


def _explain(error: BaseException) -> None:
    if (cell := scope.current()) is None:
        return
    if isinstance(error, SystemExit):
        cell.notice("The cell called exit, which ends only the cell: the kernel goes on.")
    elif isinstance(error, MemoryError):
        cell.notice("The cell asked for more memory than the sandbox has.")
    elif isinstance(error, OSError) and error.errno in _NOTICES:
        cell.notice(_NOTICES[error.errno])
    elif isinstance(error, RuntimeError) and "running event loop" in str(error.args[:1]):
        cell.notice("An event loop is running already: write `await f()` in the cell itself.")
