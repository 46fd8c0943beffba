"""One llm-sandbox session on the image given, for speed.py. Run it with llm-sandbox's Python.

The image has IPython already, so llm-sandbox is spared its own virtualenv and `pip install`.
"""

import json
import statistics
import sys
import time

from llm_sandbox import InteractiveSandboxSession


class Preinstalled(InteractiveSandboxSession):
    def _ensure_runtime_dependencies(self) -> None:
        self._python_exec_path = "python3"
        self.execute_command(f"mkdir -p {self._commands_dir} {self._results_dir}")


configs = {"entrypoint": "/bin/sh", "network_mode": "none", "stdin_open": True}
started = time.perf_counter()
with Preinstalled(
    image=sys.argv[1], keep_template=True, skip_environment_setup=True, runtime_configs=configs
) as session:
    assert session.run("x = 41; print(x + 1)").stdout == "42\n"
    start, cells = time.perf_counter() - started, []
    for _ in range(5):
        started = time.perf_counter()
        session.run("x += 1; print(x)")
        cells.append(time.perf_counter() - started)
print(json.dumps({"peer_start": start * 1000, "peer_cell": statistics.median(cells) * 1000}))
