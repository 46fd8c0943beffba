"""An engine at an ssh:// address, reached through a private socket on this machine.

docker-py's own ssh transport cannot carry an attachment, which needs a real socket. So each
connection to ours is handed to the same command that the `docker` client would run.
"""

import atexit
import functools
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from cellblock.core.errors import UsageError


def relay(host: str) -> str:
    """The unix:// address that leads to `host` for as long as this process lives."""
    if not shutil.which("ssh"):
        raise UsageError(f"Docker at {host} is reached with `ssh`; install OpenSSH's client.")
    url = urlsplit(host)
    command = (
        "ssh",
        *("-T", "-o", "ConnectTimeout=30"),
        *(("-l", unquote(url.username)) if url.username else ()),
        *(("-p", str(url.port)) if url.port else ()),
        *("--", url.hostname or "", "docker system dial-stdio"),
    )
    return _listen(command, os.getpid())


@functools.cache
def _listen(command: tuple[str, ...], process: int) -> str:
    """`process` is in the cache's key, because the thread does not follow a fork."""
    folder = tempfile.mkdtemp(prefix="cellblock-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    listener = socket.create_server(f"{folder}/ssh", family=socket.AF_UNIX)
    threading.Thread(target=_serve, args=(listener, command), daemon=True).start()
    return f"unix://{folder}/ssh"


def _serve(listener: socket.socket, command: tuple[str, ...]) -> None:
    while True:
        # If ssh cannot be started, the caller sees its connection close.
        with suppress(OSError), listener.accept()[0] as connection:
            ssh = subprocess.Popen(command, stdin=connection.fileno(), stdout=connection.fileno())
            threading.Thread(target=ssh.wait, daemon=True).start()
