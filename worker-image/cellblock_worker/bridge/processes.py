"""The sandbox's other processes: counting their CPU time, signalling and reaping them."""

import ctypes
import os
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

_PR_SET_DUMPABLE = 4
_prctl = ctypes.CDLL(None).prctl


class Process(NamedTuple):
    pid: int
    dead: bool
    parent: int
    session: int
    ticks: int
    """CPU time: its own, and that of the children that it has waited for."""


def set_dumpable(dumpable: bool) -> None:
    """Others of the same user cannot trace, or open the files of, a process that is not."""
    _prctl(_PR_SET_DUMPABLE, int(dumpable), 0, 0, 0)


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()} - {1}


def _describe(wanted: Collection[int]) -> Iterator[Process]:
    for pid in wanted:
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
            ticks = sum(map(int, fields[11:15]))
            yield Process(pid, fields[0] == b"Z", int(fields[1]), int(fields[3]), ticks)


def cpu_seconds() -> float:
    """What every process but the bridge has used so far, the ended ones included."""
    times = os.times()
    living = sum(process.ticks for process in _describe(pids())) / os.sysconf("SC_CLK_TCK")
    return living + times.children_user + times.children_system


def _others(spared: Collection[int]) -> list[int]:
    """All but the spared and the host's file transfers, whose leaders have no parent in here."""
    found = list(_describe(pids()))
    transfers = {process.pid for process in found if process.parent == 0}
    return [
        process.pid
        for process in found
        if process.pid not in spared and not {process.pid, process.session} & transfers
    ]


def send(pid: int, number: int) -> None:
    if os.getpid() == 1:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def interrupt_all(spared: Collection[int]) -> None:
    for pid in _others(spared):
        send(pid, signal.SIGINT)


def kill_all(spared: Collection[int]) -> list[int]:
    """Kill, and wait until they are dead. Gives the pids, which their parents must reap."""
    if not pids().difference(spared):
        return []
    # Stopped first, in one call, so that a fork bomb cannot outrun the listing.
    send(-1, signal.SIGSTOP)
    killed: set[int] = set()
    while fresh := set(_others(spared)) - killed:
        for pid in fresh:
            send(pid, signal.SIGKILL)
        killed |= fresh
    send(-1, signal.SIGCONT)
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline and not all(process.dead for process in _describe(killed)):
        time.sleep(0.005)
    return sorted(killed)


def reap() -> dict[int, int]:
    """The exit code of each child that has ended. As PID 1, the bridge inherits every orphan."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes
