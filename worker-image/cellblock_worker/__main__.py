"""The entry point of a sandbox."""

import gc
import os
import sys

from cellblock_worker.preload import preload


def main() -> None:
    if os.getpid() != 1:
        sys.exit("The bridge signals every process that it can see, so it runs only as PID 1.")
    gc.disable()
    preload()
    from cellblock_worker.bridge.loop import Bridge

    Bridge().serve()


if __name__ == "__main__":
    main()
