"""The yardstick: a stock ipykernel in a hardened container, with no queue, log or policy."""

import json
import shlex
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

RELAY = """
import json, sys
from jupyter_client.manager import KernelManager
manager = KernelManager(transport="ipc", ip="/tmp/kernel")
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready(120)
for line in sys.stdin:
    text = []
    client.execute_interactive(
        json.loads(line), output_hook=lambda m: text.append(m["content"].get("text", "")))
    print(json.dumps("".join(text)), flush=True)
"""
HARDENING = shlex.split(
    "--network none --read-only --cap-drop ALL --security-opt no-new-privileges --user 10001 "
    "--pids-limit 256 --memory 1g --tmpfs /tmp --env HOME=/tmp --workdir /tmp --log-driver none"
)


def anonymous_mib(container: str) -> float:
    """A container's anonymous memory, shared pages counted once. Needs root and a local engine."""
    top = subprocess.check_output(["docker", "top", container, "-o", "pid"], text=True)
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in top.split()[1:])
    return sum(int(text.partition("Pss_Anon:")[2].split()[0]) for text in rollups) / 1024


@contextmanager
def kernel(image: str) -> Iterator[tuple[str, Callable[[str], str]]]:
    """Start a container and yield its name and a function that runs one cell in it."""
    name = f"baseline-{uuid.uuid4().hex}"
    command = ["docker", "run", "-i", "--name", name, *HARDENING, "--entrypoint", "python3", image]
    with subprocess.Popen(
        [*command, "-c", RELAY], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def run_cell(code: str) -> str:
            assert process.stdin and process.stdout
            print(json.dumps(code), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        try:
            if run_cell("x = 41; print(x + 1)") != "42\n":
                raise SystemExit("the first cell gave a wrong result")
            yield name, run_cell
        finally:
            subprocess.run(["docker", "rm", "-fv", name], stdout=subprocess.DEVNULL, check=False)


def one_session(image: str) -> dict[str, float]:
    started = time.perf_counter()
    with kernel(image) as (name, run_cell):
        start = time.perf_counter() - started
        cells = []
        for _ in range(50):
            started = time.perf_counter()
            run_cell("x += 1; print(x)")
            cells.append(time.perf_counter() - started)
        return {
            "start_ms": start * 1000,
            "cell_ms": statistics.median(cells) * 1000,
            "anon_mib": anonymous_mib(name),
        }


def sessions_per_second(image: str, batch: int, concurrency: int) -> float:
    def start_and_remove(_: int) -> None:
        with kernel(image):
            pass

    started = time.perf_counter()
    with ThreadPoolExecutor(concurrency) as pool:
        list(pool.map(start_and_remove, range(batch)))
    return batch / (time.perf_counter() - started)
