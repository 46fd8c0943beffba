"""Cells on a real kernel: what they give back, and that a bad one is survived."""

import base64
import re
import struct
import zlib

import pytest

from tests.support.sandboxes import RUNTIME, open_sandbox

needs_cgroup = pytest.mark.skipif(bool(RUNTIME), reason="gVisor ends the sandbox at this limit")


@pytest.fixture(scope="module")
def box():
    limits = {"memory": "256MiB", "workspace": "8MiB", "artifacts": "8MiB", "pids": 64}
    with open_sandbox(**({**limits, "memory": "1GiB"} if RUNTIME else limits)) as box:
        yield box


@pytest.fixture(autouse=True)
def next_cell_works(box):
    yield
    assert box.ok("import subprocess; subprocess.call(['echo', 'fine']);") == "fine"


def said(result):
    return " ".join(result.notices)


def test_variables_last_and_await_is_top_level(box):
    box.ok("import asyncio\nanswer = await asyncio.sleep(0, 41)")
    assert box.finished.names_changed
    assert box.ok("answer += 1\nanswer") == "42"
    assert not box.finished.names_changed
    listed = {v.name: (v.type, v.preview) for v in box.sandbox.variables()}
    assert listed["answer"] == ("int", "42")
    assert "rlm" not in listed


def test_output_is_split_by_stream_and_keeps_its_order(box):
    code = "import os, sys\nprint(1)\nos.system('echo 2')\nprint(3)\nprint(4, file=sys.stderr)\n5"
    result = box.run(code)
    assert (result.stdout, result.stderr, result.value) == ("1\n2\n3\n", "4\n", "5")


def test_a_traceback_is_plain_and_starts_in_the_cell(box):
    result = box.run("def f():\n    return 1 / 0\nf()")
    assert result.status == "error"
    assert re.findall(r'File "(<cell)?', result.traceback) == ["<cell", "<cell"]
    assert "return 1 / 0" in result.traceback
    assert "\x1b" not in result.traceback
    assert "'(' was never closed" in box.run("x = (1,").traceback


def test_shell_commands_and_magics_work(box):
    assert box.ok("%%bash\ncat\nfor i in 1 2; do echo $i; done") == "1\n2"
    failed = box.run("%%bash\necho oops >&2; exit 3")
    assert (failed.status, failed.stderr) == ("error", "oops\n")
    assert "exit status 3" in failed.traceback
    assert box.ok("%%bash --out said\necho hi") == ""
    assert box.ok("word = 'x'\n!echo {word}\nlines = !echo y\nsaid, lines") == "x\n('hi\\n', ['y'])"
    assert box.ok("%cd -q /tmp\n!pwd\n%cd -q /workspace") == "/tmp"
    assert "Wall time" in box.ok("%%time\n1")
    box.ok("%%writefile /tmp/script.py\nprint('ran')")
    assert box.ok("%run /tmp/script.py") == "ran"


def test_a_process_pool_works(box):
    code = "import multiprocessing as mp\ndef sq(x):\n    print('in')\n    return x * x\n"
    result = box.run(code + "with mp.Pool(2) as pool:\n    got = pool.map(sq, [3])\ngot")
    assert (result.stdout, result.value) == ("in\n", "[9]")


def png(width):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(width + 1)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def test_images_are_checked_and_bounded(box):
    box.ok("from IPython.display import Image, display")
    (image,) = box.run(f"Image({png(2)!r})").images
    assert (image.media_type, base64.b64decode(image.data)) == ("image/png", png(2))
    jpeg = b"\xff\xd8\xff\xe0\0\4..\xff\xc0\0\x0b\x08\0\1\0\1\1\1\x11\0\xff\xd9"
    assert box.run(f"display(Image({jpeg!r}))").images[0].media_type == "image/jpeg"
    for bad in (b"<svg/>", png(9000), png(2)[:-4]):
        result = box.run(f"display(Image({bad!r}, format='png'))")
        assert not result.images
        assert "must be a PNG or JPEG" in said(result)
    many = box.run(f"for _ in range(20): display(Image({png(2)!r}))")
    assert len(many.images) == 8
    assert "left out" in said(many)
    assert "left out" in said(box.run("display(Image(bytes(9_000_000), format='png'))"))


def test_long_output_keeps_head_and_tail_and_names_its_file(box):
    result = box.run("for i in range(5000): print('é', i)\n'v' * 9000", output_chars=1000)
    assert len(result.output) <= 1000
    assert result.stdout.startswith("é 0\né 1\n")
    assert result.stdout.endswith("é 4999\n")
    path = re.search(r"/tmp/\S+stdout.txt", result.stdout)[0]
    assert path in said(result)
    assert box.ok(f"len(open({path!r}).readlines())") == "5000"


def test_all_parts_together_fit_the_least_limit(box):
    code = (
        "import sys\nprint('a' * 999)\nprint('b' * 999, file=sys.stderr)\nraise OSError('c' * 999)"
    )
    assert len(box.run(code, output_chars=100).output) <= 100
    assert box.run("print('a' * 99)", output_chars=100).stdout == "a" * 99 + "\n"


def test_text_that_cannot_be_encoded_is_spelled_out(box):
    code = "import os\nprint('\\ud800')\nos.write(1, b'\\xff')\nraise ValueError('\\udfff')"
    result = box.run(code)
    assert result.stdout == "\\ud800\n\ufffd"
    assert "ValueError: \\udfff" in result.traceback
    assert box.ok("'\ud800'") == "'\\ud800'"
    assert box.run("a\0b").status == "error"


def test_stale_output_is_dropped(box):
    box.ok("""
import asyncio, os, subprocess, threading
go = threading.Event()
async def late():
    while not go.is_set():
        await asyncio.sleep(0.01)
    print("task"); display("task")
task = asyncio.create_task(late())
thread = threading.Thread(target=lambda: (go.wait(), print("thread")))
thread.start()
process = subprocess.Popen(["sh", "-c", "read x; echo process; echo process >&2"], stdin=-1)
""")
    code = "go.set(); await task; thread.join(); process.communicate(b'\\n'); process.returncode"
    assert box.ok(f"print('mine'); {code}") == "mine\n0"


def test_a_thread_pool_prints_for_the_cell_that_uses_it(box):
    box.ok("import concurrent.futures as cf\npool = cf.ThreadPoolExecutor(1)\npool.submit(int);")
    assert box.ok("pool.submit(print, 'later').result()") == "later"


def test_a_tampered_kernel_message_is_rejected_and_counted(box):
    code = """
kernel = get_ipython().kernel
for key, text in ((b"wrong", "forged"), (kernel.session.key, "signed")):
    session = kernel.session.clone()
    session.key = key
    message = session.msg("execute_result", {"data": {"text/plain": text}}, kernel.get_parent())
    kernel.iopub_socket.send_multipart(session.serialize(message))
"""
    box.ok("pass")
    before = box.finished.rejected
    assert box.ok(code) == "signed"
    assert box.finished.rejected == before + 1


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import time; time.sleep(99)",
        "import asyncio; await asyncio.sleep(99)",
        "import asyncio, time; await asyncio.sleep(0); time.sleep(99)",
        "import os; os.system('sleep 99')",
        "%%bash\ntrap '' INT; sleep 99 & sleep 99",
        "while True:\n    try:\n        while True: abs(1)\n    except BaseException: pass",
        "while True: print('flood' * 1000)",
        "!yes",
    ],
)
def test_an_interrupted_cell_keeps_the_variables_and_leaves_no_process(box, code):
    box.ok("kept = 7")
    result = box.run(code, seconds=0.3)
    assert (result.status, result.restarted) == ("timeout", False)
    assert "out of time" in said(result)
    assert len(result.output) <= 65536
    assert box.ok("!cat /proc/[0-9]*/comm | grep -c 'sleep\\|yes'\nkept") == "0\n7"


def test_an_interrupt_spares_the_processes_of_earlier_cells(box):
    box.ok("import subprocess; server = subprocess.Popen(['cat'], stdin=-1, stdout=-1)")
    box.run("while True: pass", seconds=0.2)
    assert box.ok("server.communicate(b'up')[0]") == "b'up'"


def test_a_cell_that_cannot_be_interrupted_costs_the_kernel(box):
    box.ok("kept = 7")
    cell = box.start("""
import signal
from cellblock_worker.jupyter import INTERRUPT
signal.signal(INTERRUPT, signal.SIG_IGN)
await compact.run()
""")
    box.sandbox.ack(box.next().seq)
    result = box.finish(cell, seconds=0)
    assert (result.status, result.restarted) == ("timeout", True)
    assert "NameError" in box.run("kept").traceback


def test_cpu_seconds_are_counted_for_each_cell_with_its_subprocesses(box):
    spin = "import time\nend = time.process_time() + 0.3\nwhile time.process_time() < end: pass"
    for _ in range(3):
        box.ok(spin, cell_cpu_seconds=0.7)
    result = box.run(
        "%%bash\nwhile :; do (for i in {1..9999}; do :; done); done", cell_cpu_seconds=0.3
    )
    assert result.status == "cpu"
    assert "CPU seconds" in said(result)


@pytest.mark.parametrize(
    ("code", "status", "told"),
    [
        ("input()", "error", "stdin"),
        ("import sys; sys.stdin.read()", "ok", "stdin"),
        ("exit(2)", "error", "exit"),
        ("import sys; sys.exit()", "ok", "exit"),
        ("import os; os._exit(9)", "died", "exited with status 9"),
        ("import ctypes; ctypes.string_at(0)", "died", "SIGSEGV"),
        ("import asyncio; asyncio.run(asyncio.sleep(0))", "error", "await"),
        pytest.param("x = b'x' * 2**30", "died", "out of memory", marks=needs_cgroup),
        pytest.param("!python3 -c \"b'x' * 2**30\"", "ok", "out of memory", marks=needs_cgroup),
    ],
)
def test_the_model_is_told_what_went_wrong(box, code, status, told):
    result = box.run(code)
    assert (result.status, result.restarted) == (status, status == "died")
    assert told in said(result)


def test_output_before_a_crash_is_kept(box):
    assert box.run("import os; print('last words', end=''); os.abort()").stdout == "last words"


def test_forking_stops_at_the_limit_on_processes(box):
    result = box.run(
        "import os\nfor _ in range(80): os.fork() or os.execlp('sleep', 'sleep', '99')"
    )
    assert "limit on processes" in said(result)


@pytest.mark.skipif(bool(RUNTIME), reason="gVisor can run out of memory, which ends the sandbox")
@pytest.mark.parametrize("code", ["import os\nwhile True: os.fork()", "%%bash\nf() { f | f; }; f"])
def test_forking_without_end_is_survived(box, code):
    result = box.run(code, seconds=3 if "bash" in code else 60)
    assert "limit on processes" in said(result)


@pytest.mark.parametrize("place", ["/workspace", "/artifacts", "/tmp", "/dev/shm", "/children"])
def test_a_full_disk_is_named_and_stops_no_restart(box, place):
    assert f"{place} is full" in said(box.run(f"!cat /dev/zero > {place}/fill"))
    if place == "/tmp":
        assert "no room" in said(box.run("print('x' * 999)", output_chars=200))
        assert box.run("import os; os._exit(1)").restarted
    box.ok(f"!rm {place}/fill")


def test_broken_standard_streams_are_mended(box):
    box.run("import os, sys; sys.stdout.close(); sys.stderr = None; os.close(1)")
    assert box.ok("print('back')") == "back"


def test_a_kernel_that_dies_between_cells_is_announced(box):
    kernel = box.ok("import os; os.getpid()")
    box.sandbox.files.transfers.run("kill the kernel", 'kill -SEGV "$1"', [kernel])
    event = box.next()
    box.sandbox.ack(event.seq)
    assert "SIGSEGV" in event.reason


def test_the_workspace_is_importable_but_stands_in_for_nothing(box):
    trap = b"open('/tmp/imported', 'w')"
    names = ["ipykernel", "dill", "traceback", "sitecustomize", "ipython_config", "zmq"]
    box.sandbox.put_files("/workspace", {f"{name}.py": trap for name in names} | {"own.py": b"x=1"})
    box.run("import os; os._exit(1)")
    assert box.ok("import dill, os, own; own.x, os.path.exists('/tmp/imported')") == "(1, False)"


@pytest.mark.skipif(bool(RUNTIME), reason="gVisor does not hide the bridge; doctor says so")
def test_a_cell_cannot_reach_the_bridge(box):
    code = "import os\nfor number in (2, 15, 19, 9): os.kill(1, number)\nopen('/proc/1/fd/3')"
    assert "PermissionError" in box.run(code).traceback
