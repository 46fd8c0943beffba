"""The entry point of a sandbox."""

import gc
import os
import sys

UNUSED = ("debugpy", "jedi")
"""ipykernel imports these where it finds them, at a cost of 9 MiB."""


def main() -> None:
    if os.getpid() != 1:
        sys.exit("The bridge signals every process that it can see, so it runs only as PID 1.")
    gc.disable()
    sys.modules.update(dict.fromkeys(UNUSED))  # type: ignore[arg-type]
    from cellblock_worker.bridge.loop import Bridge

    for name in UNUSED:
        del sys.modules[name]
    Bridge().serve()


if __name__ == "__main__":
    main()
