"""The installed `cellblock` command, called as a user would call it."""

import subprocess
import sys
from pathlib import Path

from cellblock.core.results import JobResult

_USAGE = 2


def cellblock(*arguments: str | Path, environment: dict[str, str] | None = None) -> JobResult:
    command = [Path(sys.executable).with_name("cellblock"), *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode == _USAGE or not done.stdout:
        sys.exit(done.stderr.strip() or done.stdout)
    return JobResult.model_validate_json(done.stdout)
