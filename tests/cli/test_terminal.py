import os
import pty
import re
import subprocess
import termios
import threading
from contextlib import contextmanager, suppress

from tests.support.providers import cell, hang, in_order
from tests.support.waiting import eventually

STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self._bytes = descriptor, b""

    def read(self):
        with suppress(OSError):
            while data := os.read(self._descriptor, 65536):
                self._bytes += data

    @property
    def raw(self):
        return self._bytes.decode(errors="replace")

    def shows(self, pattern):
        return eventually(lambda: re.search(pattern, STYLE.sub("", self.raw)), what=pattern)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())


@contextmanager
def on_a_terminal(fleet, *arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (30, 120))
    env = fleet.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(fleet.command(*arguments), env=env, **streams)
    os.close(theirs)
    terminal = Terminal(ours)
    reader = threading.Thread(target=terminal.read)
    reader.start()
    try:
        yield terminal, process
    finally:
        process.kill()
        process.wait()
        reader.join()
        os.close(ours)


def test_live_progress_shows_the_tree_as_it_grows(fleet):
    spawn = cell("await rlm.spawn('Be the child.', name='helper')  # \x1b]0;title\x07")
    held = hang(until=threading.Event())
    model = fleet.provider.model(lambda talk: held if "child" in talk.task or talk.step else spawn)
    with on_a_terminal(fleet, "run", "Go.", "--model", model) as (terminal, process):
        terminal.shows(r"main .* tokens.*\s+. └─ helper .* thinking")
        process.terminate()
        assert process.wait() == 130
        terminal.shows("Cancelled")
    assert "\x1b]" not in terminal.raw


def test_a_chat_streams_its_reply_and_takes_a_paste_as_one_message(fleet):
    release = threading.Event()
    model = fleet.provider.model(in_order(hang("So far", until=release, midstream=True)))
    with on_a_terminal(fleet, "chat", "--model", model) as (terminal, process):
        terminal.shows(">")
        terminal.type("\x1b[200~one\rtwo\x1b[201~\r")
        terminal.shows("So far")
        release.set()
        terminal.shows(r"So far[^>]*>")
        terminal.type("\x04")
        job = terminal.shows(r"cellblock attach (\w+)")[1]
        assert process.wait() == 0
    assert fleet.store.spec(job).request.prompt == "one\ntwo"
    assert fleet.backend.cancel(job)
