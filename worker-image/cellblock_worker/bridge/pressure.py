"""Which of the sandbox's limits have been met, so that the model can be told."""

import os
import re
import resource
import signal
from contextlib import suppress

from cellblock_worker.bridge import processes

PLACES = ("/workspace", "/artifacts", "/tmp", "/dev/shm", "/children")


class Counter:
    """A count of events in the container's cgroup, v2 or v1. gVisor shows neither."""

    def __init__(self, key: bytes, *files: str) -> None:
        self._pattern = re.compile(rb"^%b (\d+)" % key, re.MULTILINE)
        self._seen = 0
        self._file: int | None = None
        for name in files:
            with suppress(OSError):
                self._file = os.open(f"/sys/fs/cgroup/{name}", os.O_RDONLY)

    @property
    def available(self) -> bool:
        return self._file is not None

    def rose(self) -> bool:
        """Since it was last asked."""
        if self._file is None or not (found := self._pattern.search(os.pread(self._file, 512, 0))):
            return False
        before, self._seen = self._seen, int(found[1])
        return self._seen > before


class Pressure:
    def __init__(self) -> None:
        self.memory = Counter(b"oom_kill", "memory.events", "memory/memory.oom_control")
        self.pids = Counter(b"max", "pids.events", "pids/pids.events")
        self._full: list[str] = []

    def out_of_pids(self) -> bool:
        if self.pids.available:
            return self.pids.rose()
        # gVisor's limit is `nproc`, which threads count toward too.
        return 0 < resource.getrlimit(resource.RLIMIT_NPROC)[0] * 0.75 <= len(processes.pids())

    def full_places(self, again: bool) -> list[str]:
        """A notice for each place that has filled up, or with `again` for each that is full."""
        before, self._full = self._full, [place for place in PLACES if _is_full(place)]
        return [
            f"{place} is full: it has no space left for more data or more files. Delete some."
            for place in self._full
            if again or place not in before
        ]

    def cause_of_death(self, code: int) -> str:
        if code >= 0:
            return f"The kernel exited with status {code}."
        if self.memory.rose() or (code == -signal.SIGKILL and not self.memory.available):
            return "The kernel ran out of memory and was killed."
        names = {number.value: number.name for number in signal.Signals}
        return f"The kernel was killed by {names.get(-code, -code)} ({signal.strsignal(-code)})."


def _is_full(place: str) -> bool:
    room = os.statvfs(place)
    return bool((room.f_blocks and not room.f_bavail) or (room.f_files and not room.f_favail))
