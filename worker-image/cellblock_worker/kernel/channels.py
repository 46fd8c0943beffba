"""The kernel's sockets: iopub, which any thread may write, and control, which one reads."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import zmq

from cellblock_worker.jupyter import Connection, Message
from cellblock_worker.kernel.scope import shielded


class Channels:
    def __init__(self, connection: Connection) -> None:
        self.session = connection.session()
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._context = zmq.Context()
        self.shell = self._connect(zmq.ROUTER, connection.address("shell"))
        self._control = self._connect(zmq.ROUTER, connection.address("control"))
        self._iopub = self._connect(zmq.XPUB, connection.address("iopub"))

    def _connect(self, kind: int, address: str) -> "zmq.Socket[bytes]":
        channel: zmq.Socket[bytes] = self._context.socket(kind)
        channel.sndhwm = 0  # At a high-water mark, these kinds of socket drop messages.
        channel.reconnect_ivl = 2
        channel.connect(address)
        return channel

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    def await_bridge(self) -> None:
        """What is published before the bridge has subscribed is lost."""
        self._iopub.recv()

    @shielded
    def send_multipart(self, parts: list[bytes], **_: Any) -> None:
        """What ipykernel asks of its iopub socket."""
        if not self.forked:
            with self._lock:
                self._iopub.send_multipart(parts)

    def publish(self, kind: str, content: Message, parent: Message | None = None) -> None:
        self.send_multipart(self.session.serialize(self.session.msg(kind, content, parent)))

    def serve_control(self, on_comm: Callable[[str, Message], None]) -> None:
        """On a thread of its own, so that a reply reaches a cell that blocks the main one."""
        session = self.session.clone()

        def serve() -> None:
            while True:
                parts = self._control.recv_multipart()
                with suppress(ValueError, TypeError):
                    content = session.deserialize(session.feed_identities(parts)[1])["content"]
                    on_comm(content["comm_id"], content["data"])

        threading.Thread(target=serve, name="Control", daemon=True).start()
