import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_runs_the_example_outside_the_checkout(fleet, tmp_path):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)

    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    prefix = tmp_path / "venv"
    venv.create(prefix, symlinks=True)
    python, wheel = prefix / "bin/python", next(tmp_path.glob("*.whl"))
    install = ["install", "--no-deps", "--no-index", wheel]
    run(sys.executable, "-m", "pip", "--python", python, *install, check=True)
    # A folder named in a .pth file has its own .pth files ignored, so the checkout stays unseen.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    for name in ("pricing", "pricing.patch"):
        copy = shutil.copytree if name == "pricing" else shutil.copy
        copy(ROOT / "examples" / name, tmp_path / name)

    env = {name: value for name, value in fleet.env.items() if name != "PYTHONPATH"}
    env["CELLBLOCK_HOME"] = str(tmp_path / "home")
    where = "from cellblock.core.bundled import bundled; print(bundled('worker-image'))"
    assert run(python, "-c", where, env=env).stdout.startswith(f"{packages}{os.sep}")
    command = prefix / "bin/cellblock"
    try:
        assert run(command, "image", "build", env=env).stdout.startswith("cellblock-worker:")
        done = run(command, "review", "pricing", "--patch", "pricing.patch", "--json", env=env)
    finally:
        stopped = run(command, "down", env=env)
    assert (done.returncode, stopped.returncode) == (0, 0), done.stderr + stopped.stderr
    findings = json.loads(done.stdout)["findings"]
    assert ("tests", "reproduced") in {(found["origin"], found["proof"]) for found in findings}
