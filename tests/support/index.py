"""A package index on loopback, for the mirror to read from."""

import base64
import hashlib
import html
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockIndex(ThreadingHTTPServer):
    def __init__(self, login=None, style="json"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.login, self.style = login, style
        self.projects, self.files = {}, {}
        self.status = None
        """When set, the answer to everything."""
        self.requests = []
        """The path and the Authorization header of each."""
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = self.origin.replace("//", f"//{login}@" if login else "//") + "/simple"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, project, filename, content, **fields):
        self.files[filename] = content
        hashes = {"sha256": hashlib.sha256(content).hexdigest()}
        entry = {"filename": filename, "url": f"../../files/{filename}", "hashes": hashes}
        self.projects.setdefault(project, []).append(entry | fields)

    def add_wheel(self, project, version, code="", requires=()):
        """A wheel of one module, named as its project is."""
        info, packed = f"{project}-{version}.dist-info", io.BytesIO()
        lines = ["Metadata-Version: 2.1", f"Name: {project}", f"Version: {version}"]
        files = {
            f"{project}.py": f"VERSION = {version!r}\n{code}",
            f"{info}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {r}" for r in requires), ""]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{info}/RECORD"))
        with zipfile.ZipFile(packed, "w") as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)
        self.add(project, f"{project}-{version}-py3-none-any.whl", packed.getvalue())

    def paths(self):
        return [path for path, _ in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, given = self.server, self.headers.get("Authorization")
        index.requests.append((self.path, given))
        kind, _, name = self.path.strip("/").partition("/")
        if index.status:
            self._send(index.status)
        elif index.login and given != f"Basic {base64.b64encode(index.login.encode()).decode()}":
            self._send(401)
        elif kind == "files" and name in index.files:
            self._send(200, index.files[name])
        elif kind != "simple" or name not in index.projects:
            self._send(404)
        elif index.style == "json":
            page = {"meta": {"api-version": "1.0"}, "name": name, "files": index.projects[name]}
            self._send(200, json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json")
        else:
            links = (
                f'<a href="{html.escape(file["url"])}#sha256={file["hashes"]["sha256"]}">'
                f"{html.escape(file['filename'])}</a>"
                for file in index.projects[name]
            )
            self._send(200, "\n".join(links).encode(), "text/html")

    def _send(self, status, body=b"", kind="application/octet-stream"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
