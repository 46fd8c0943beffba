"""What the mock forges share: a loopback server, a real git repository, paging and rate limits."""

import base64
import json
import os
import re
import subprocess
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cellblock.core.settings import Settings

FORGE_VARIABLES = ("GITHUB_TOKEN", "GITHUB_API_URL", "GITLAB_TOKEN", "GITLAB_URL", "CI_SERVER_URL")
_GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}


def forge_settings(**variables):
    """Settings with these forge variables and none from the environment."""
    return Settings(**dict.fromkeys(FORGE_VARIABLES) | variables)


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: object
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


@dataclass
class Reply(Exception):
    """Returned or raised by a handler."""

    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class FileDiff:
    old_path: str
    patch: str = ""
    lines: set = field(default_factory=set)
    """Each line in a hunk, as its old and its new number."""


class MockForge:
    """One project with one pull request, served as a context manager.

    `repository` is a git repository with a branch `main`; a missing one is made. Open the pull
    request with `commit` and `push`, or `set_head`. `calls` records every request.
    """

    HEAD_REF = TOKEN = PROJECT = RATE_PREFIX = None

    def __init__(self, repository, *, number=7, project=None, private=False):
        self.repository, self.number, self.private = repository, number, private
        self.project = project or self.PROJECT
        self.head_ref = self.HEAD_REF.format(number)
        self.title = "Change the values"
        self.calls = []
        self.before = lambda call: None
        """Runs ahead of each API call, and may raise a Reply."""
        self.quota = 5000
        """API calls a minute."""
        self.large_diff = 3000
        """A file whose diff has more lines than this takes no inline comments."""
        self.slept = []
        self._window, self._used = self.now(), 0
        self._diffs = {}
        self._lock = threading.RLock()
        if not repository.exists():
            repository.mkdir(parents=True)
            self.git("init", "-q", "--bare", "--template=", "-b", "main")

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.forge = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def settings(self, **variables):
        return forge_settings(**self.env | variables)

    def now(self):
        return int(time.time()) + sum(self.slept)

    def sleep(self, seconds):
        """Stands in for the client's sleep, and moves this server's clock instead."""
        self.slept.append(seconds)

    def git(self, *args, stdin=None, env=None):
        command = ["git", "-C", str(self.repository), *args]
        environment = _GIT_ENV | (env or {})
        return subprocess.run(
            command, input=stdin, env=environment, capture_output=True, check=True
        ).stdout

    def sha(self, ref):
        return self.git("rev-parse", ref).decode().strip()

    def commit(self, files, ref="refs/heads/main"):
        """Put `files` (None deletes one) on top of `main`, and point `ref` at the result."""
        parent = self.git("for-each-ref", "--format=%(objectname)", "refs/heads/main")
        script = b"commit %s\ncommitter Example <dev@example.invalid> 1000000000 +0000\n" % (
            ref.encode()
        )
        script += b"data 6\nchange\n" + (b"from " + parent if parent else b"")
        for path, content in files.items():
            name = json.dumps(path, ensure_ascii=False).encode()
            if content is None:
                script += b"D %s\n" % name
            else:
                data = content.encode() if isinstance(content, str) else content
                script += b"M 100644 inline %s\ndata %d\n%s\n" % (name, len(data), data)
        self.git("fast-import", "--quiet", "--force", stdin=script)

    def push(self, files):
        """Force-push the pull request. Its head is on no branch, as that of a fork is not."""
        self.commit(files, self.head_ref)

    def set_head(self, revision):
        self.git("update-ref", self.head_ref, revision)

    def diff(self, head):
        """The forge's own idea of the change, by path."""
        if head not in self._diffs:
            command = ("diff", "--find-renames", f"main...{head}")
            names = self.git(*command, "--name-status", "-z").decode(errors="replace")
            pairs = re.findall(r"R\d+\0([^\0]+)\0([^\0]+)\0|[A-Z]\0([^\0]+)\0", names)
            patches = re.split(r"(?m)^diff --git ", self.git(*command).decode(errors="replace"))
            self._diffs[head] = {
                new or path: self._file_diff(old or path, patch)
                for (old, new, path), patch in zip(pairs, patches[1:], strict=True)
            }
        return self._diffs[head]

    def _file_diff(self, old_path, text):
        start = text.find("\n@@ ")
        if start < 0 or text.count("\n") > self.large_diff:
            return FileDiff(old_path)
        file = FileDiff(old_path, text[start + 1 :])
        for line in file.patch.split("\n")[:-1]:
            if hunk := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
                old, new = map(int, hunk.groups())
            elif line[0] != "\\":
                before, after = line[0] != "+", line[0] != "-"
                file.lines.add((old if before else None, new if after else None))
                old, new = old + before, new + after
        return file

    def page(self, call, items, default):
        size = min(int(call.query.get("per_page", default)), 100)
        page = int(call.query.get("page", 1))
        headers = {}
        if page * size < len(items):
            headers["Link"] = f'<{self.url}{call.path}?per_page={size}&page={page + 1}>; rel="next"'
        return Reply(200, items[(page - 1) * size : page * size], headers)

    def handle(self, call):
        self.calls.append(call)
        if call.path.startswith(f"/{self.project}.git/"):
            return self._serve_git(call)
        with self._lock:
            try:
                self.before(call)
                self._count()
                return self._route(call)
            except Reply as reply:
                return reply

    def _count(self):
        if self.now() >= self._window + 60:
            self._window, self._used = self.now(), 0
        self._used += 1
        if self._used > self.quota:
            limit = {"Remaining": 0, "Reset": self._window + 60}
            raise self.limited({f"{self.RATE_PREFIX}-{key}": v for key, v in limit.items()})

    def _route(self, call):
        token = self.token_of(call)
        if token not in (None, self.TOKEN) or (token is None and call.method == "POST"):
            return Reply(401, {"message": "Bad credentials"})
        for method, path, handler in self.routes() if token or not self.private else ():
            if (method, path.lower()) == (call.method, call.path.lower()):
                return handler(call)
        return Reply(404, {"message": "Not Found"})

    def _serve_git(self, call):
        basic = call.headers.get("Authorization", "").removeprefix("Basic ")
        if self.private and not base64.b64decode(basic).endswith(f":{self.TOKEN}".encode()):
            return Reply(401, b"", {"WWW-Authenticate": 'Basic realm="git"'})
        env = {
            "GIT_PROJECT_ROOT": self.git("rev-parse", "--absolute-git-dir").decode().strip(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": call.path.removeprefix(f"/{self.project}.git"),
            "QUERY_STRING": "&".join(f"{key}={value}" for key, value in call.query.items()),
            "REQUEST_METHOD": call.method,
            "CONTENT_TYPE": call.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": call.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": call.headers.get("Git-Protocol", ""),
        }
        options = ("-c", "uploadpack.allowAnySHA1InWant=true", "-c", "uploadpack.allowFilter=true")
        output = self.git(*options, "http-backend", stdin=call.content, env=env)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return Reply(int(headers.pop("Status", "200")[:3]), body, headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        forge, url = self.server.forge, urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, url.path, dict(parse_qsl(url.query)), self.headers, content)
        reply = forge.handle(call)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response_only(reply.status)
        usual = {"Content-Type": "application/json", "Date": self.date_time_string(forge.now())}
        for name, value in (usual | reply.headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET
