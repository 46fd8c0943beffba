"""The bridge's end of the wire. docs/protocol.md is the specification."""

import json
import os
import zlib
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

VERSION = 1
MAX_FRAME = 12 << 20
MAX_KEPT_BYTES = 16 << 20
MAX_KEPT_FRAMES = 20_000


@dataclass(frozen=True)
class Frame:
    epoch: int
    seq: int
    ack: int
    kind: str
    body: dict[str, Any]
    blobs: list[bytes]


def decode(line: bytes) -> Frame | None:
    """None if the line is damaged."""
    if line[:9] != b"%08x " % zlib.crc32(line[9:]):
        return None
    epoch, seq, ack, kind, payload = line[9:].split(b" ", 4)
    body, *blobs = payload.split(b"\t")
    decoded = [b64decode(blob) for blob in blobs]
    return Frame(int(epoch), int(seq), int(ack), kind.decode(), json.loads(body), decoded)


def pack(kind: str, body: Mapping[str, object], blobs: Sequence[bytes] = ()) -> bytes:
    text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    # "replace" is for lone surrogates, which are not valid in JSON's UTF-8.
    return b"\t".join([f"{kind} {text}".encode(errors="replace"), *map(b64encode, blobs)])


def encode(epoch: int, seq: int, ack: int, packed: bytes) -> bytes:
    line = b"%d %d %d %b" % (epoch, seq, ack, packed)
    return b"\n%08x %b\n" % (zlib.crc32(line), line)


class Wire:
    """Numbers, keeps and resends frames. It never blocks, so a stalled host stalls nothing."""

    def __init__(self, reading: int, writing: int) -> None:
        self.reading, self.writing = reading, writing
        os.set_blocking(writing, False)
        self.unsent = bytearray()
        self.patience = 900.0
        self._partial = bytearray()
        self._epoch = -1
        self._hello = 0
        self._received = 0
        self._seq = 0
        self._kept: deque[tuple[int, bytes]] = deque()
        self._kept_bytes = 0

    @property
    def full(self) -> bool:
        return self._kept_bytes > MAX_KEPT_BYTES or len(self._kept) > MAX_KEPT_FRAMES

    def read(self) -> Iterator[Frame]:
        """The new frames of the current epoch, in order. Raises EOFError if stdin is closed."""
        data = os.read(self.reading, 1 << 16)
        if not data:
            raise EOFError
        self._partial += data
        if b"\n" not in data:
            if len(self._partial) > MAX_FRAME:
                self._partial.clear()
            return
        *lines, self._partial = self._partial.split(b"\n")
        for line in filter(None, lines):
            frame = decode(bytes(line))
            if frame is None:
                self.send("resend", {"after": self._received})
            elif self._accept(frame):
                yield frame

    def _accept(self, frame: Frame) -> bool:
        if frame.kind == "hello" and frame.epoch >= self._epoch:
            self._welcome(frame)
            return True
        if frame.epoch != self._epoch:
            return False
        self._forget(frame.ack)
        if frame.kind == "resend":
            self._resend(frame.body["after"])
        elif frame.seq == self._received + 1:
            self._received = frame.seq
        elif frame.seq:
            if frame.seq > self._received:
                self.send("resend", {"after": self._received})
            return False
        return True

    def _welcome(self, hello: Frame) -> None:
        if hello.seq != self._hello:
            self._hello = self._received = hello.seq
            self.unsent.clear()
        self._epoch = hello.epoch
        self.patience = hello.body["patience"]
        self._forget(hello.ack)
        self.send("welcome", {"version": VERSION, "hello": hello.seq})
        self._resend(hello.ack)

    def _forget(self, ack: int) -> None:
        while self._kept and self._kept[0][0] <= ack:
            self._kept_bytes -= len(self._kept.popleft()[1])

    def _resend(self, after: int) -> None:
        if len(self.unsent) < MAX_KEPT_BYTES:
            for seq, packed in self._kept:
                if seq > after:
                    self._write(seq, packed)

    def send(self, kind: str, body: Mapping[str, object], blobs: Sequence[bytes] = ()) -> None:
        """Send a frame that only the present attachment needs."""
        self._write(0, pack(kind, body, blobs))

    def keep(self, kind: str, body: Mapping[str, object], blobs: Sequence[bytes] = ()) -> None:
        """Send a frame, and keep it until the host has logged it."""
        packed = pack(kind, body, blobs)
        self._seq += 1
        self._kept.append((self._seq, packed))
        self._kept_bytes += len(packed)
        self._write(self._seq, packed)

    def _write(self, seq: int, packed: bytes) -> None:
        if self._epoch >= 0:
            self.unsent += encode(self._epoch, seq, self._received, packed)
            self.flush()

    def flush(self) -> None:
        with suppress(BlockingIOError):
            del self.unsent[: os.write(self.writing, self.unsent)]
