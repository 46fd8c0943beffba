"""Small files, which travel in frames. Bulk goes through an exec and never meets the bridge."""

import os
import stat
import subprocess
from contextlib import suppress


def write(*blobs: bytes) -> None:
    """Paths and contents alternate. A reader sees each file whole or not at all."""
    for path, content in zip(blobs[::2], blobs[1::2], strict=True):
        folder = os.path.dirname(path)
        os.makedirs(folder, exist_ok=True)
        partial = os.path.join(folder, b".partial-" + os.urandom(8).hex().encode())
        try:
            with open(partial, "xb") as file:
                file.write(content)
            os.replace(partial, path)
        except OSError as error:
            with suppress(OSError):
                os.unlink(partial)
            raise OSError(error.errno, error.strerror, os.fsdecode(path)) from None


def unpack(tar: bytes, *, folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    command = ["tar", "-xf", "-", "-C", folder]
    done = subprocess.run(command, input=tar, capture_output=True, timeout=20)
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace")[-500:])


def contents(path: bytes, limit: int) -> bytes:
    """The start of a regular file. It follows no link, and does not wait on a fifo."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(f"{os.fsdecode(path)} is not a regular file")
        return file.read(limit)


def read(path: bytes, *, limit: int) -> tuple[None, list[bytes]]:
    return None, [contents(path, limit)]
