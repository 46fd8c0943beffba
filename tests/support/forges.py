"""Mock GitHub and GitLab servers that enforce the real rules for anchors, paging and rate limits.

    with MockGitHub(tmp_path / "remote.git") as forge:
        forge.commit({"a.py": "x = 1\\n"})
        forge.push({"a.py": "x = 2\\n"})
        # `cellblock review forge.pull_url` now works, given the variables in `forge.env`.

On both, `inline` lists the inline comments and `summaries` the bodies of the other posts.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from urllib.parse import quote

from tests.support.forge_server import MockForge, Reply


@dataclass(frozen=True)
class Anchored:
    path: str
    side: str
    line: int
    body: str


class MockGitHub(MockForge):
    """An Enterprise server, with its API under /api/v3."""

    HEAD_REF = "refs/pull/{}/head"
    TOKEN = "mock-github-token"
    PROJECT = "acme/shop"
    RATE_PREFIX = "X-RateLimit"
    STRANGER = {"login": "stranger", "type": "User"}

    def __init__(self, repository, **options):
        super().__init__(repository, **options)
        self.account = {"login": "reviewer", "type": "User"}
        """With the type Bot, the token is an app's, which may not read /user."""
        self.fork_deleted = False
        self.reviews, self.comments, self.conversation = [], [], []
        self._ids = count(1)
        self._created = []

    @property
    def pull_url(self):
        return f"{self.url}/{self.project}/pull/{self.number}"

    @property
    def env(self):
        return {"GITHUB_API_URL": f"{self.url}/api/v3", "GITHUB_TOKEN": self.TOKEN}

    @property
    def inline(self):
        return [Anchored(c["path"], c["side"], c["line"], c["body"]) for c in self.comments]

    @property
    def summaries(self):
        posts = sorted(self.reviews + self.conversation, key=lambda post: post["id"])
        return [post["body"] for post in posts if post.get("state") != "PENDING"]

    def say(self, body, user=STRANGER):
        self.conversation.append(self._new(body=body, user=user))

    def token_of(self, call):
        return call.headers.get("Authorization", "").partition(" ")[2] or None

    def limited(self, headers):
        return Reply(403, {"message": "API rate limit exceeded"}, headers)

    def routes(self):
        pull = f"/api/v3/repos/{self.project}/pulls/{self.number}"
        conversation = f"/api/v3/repos/{self.project}/issues/{self.number}/comments"
        return [
            ("GET", "/api/v3/user", self._user),
            ("POST", "/api/graphql", self._viewer),
            ("GET", pull, self._pull),
            ("GET", f"{pull}/files", self._files),
            ("GET", f"{pull}/comments", lambda call: self.page(call, self.comments, 30)),
            ("GET", f"{pull}/reviews", lambda call: self.page(call, self.reviews, 30)),
            ("POST", f"{pull}/reviews", self._review),
            ("GET", conversation, lambda call: self.page(call, self.conversation, 30)),
            ("POST", conversation, self._comment),
        ]

    def _user(self, call):
        if self.token_of(call) is None:
            return Reply(401, {"message": "Requires authentication"})
        if self.account["type"] == "Bot":
            return Reply(403, {"message": "Resource not accessible by integration"})
        return Reply(200, self.account)

    def _viewer(self, call):
        return Reply(200, {"data": {"viewer": {"login": self.account["login"]}}})

    def _pull(self, call):
        head = self.sha(self.head_ref)
        if "diff" in call.headers.get("Accept", "") and len(self.diff(head)) > 300:
            return Reply(406, {"message": "The diff exceeded the maximum number of files (300)."})
        fork = None if self.fork_deleted else {"clone_url": f"{self.url}/stranger/shop.git"}
        base = {"clone_url": f"{self.url}/{self.project}.git", "full_name": self.project}
        pull = {
            "number": self.number,
            "title": self.title,
            "body": None,
            "head": {"ref": "feature", "sha": head, "repo": fork},
            "base": {"ref": "main", "sha": self.sha("main"), "repo": base},
        }
        return Reply(200, pull)

    def _files(self, call):
        files = [
            {"filename": path} | ({"patch": file.patch} if file.patch else {})
            for path, file in self.diff(self.sha(self.head_ref)).items()
        ]
        return self.page(call, files[:3000], 30)

    def _review(self, call):
        review = call.json
        comments = review.get("comments", [])
        self._creating(review.get("body", ""), *(comment["body"] for comment in comments))
        if any(r["state"] == "PENDING" and r["user"] == self.account for r in self.reviews):
            raise _invalid("User can only have one pending review per pull request")
        head = self.sha(self.head_ref)
        if review.get("commit_id", head) != head:
            raise _invalid("The commitOID is not part of the pull request")
        for comment in comments:
            self._check_anchor(comment, self.diff(head))
        states = {"COMMENT": "COMMENTED", "APPROVE": "APPROVED", None: "PENDING"}
        state = states[review.get("event")]
        self.reviews.append(self._new(body=review.get("body", ""), state=state, commit_id=head))
        self.comments += [self._new(**{"side": "RIGHT"} | comment) for comment in comments]
        return Reply(200, self.reviews[-1])

    def _check_anchor(self, comment, files):
        if comment["path"] not in files:
            raise _invalid("Path could not be resolved")
        lines = {pair[comment.get("side") != "LEFT"] for pair in files[comment["path"]].lines}
        last = comment["line"]
        if comment.get("start_line", 0) >= last:
            raise _invalid("Start line must precede the end line")
        if not lines.issuperset(range(comment.get("start_line", last), last + 1)):
            raise _invalid("Line could not be resolved")

    def _comment(self, call):
        self._creating(call.json["body"])
        self.say(call.json["body"], self.account)
        return Reply(201, self.conversation[-1])

    def _creating(self, *bodies):
        self._created = [at for at in self._created if at > self.now() - 60]
        if len(self._created) >= 80:
            message = "You have exceeded a secondary rate limit"
            raise Reply(403, {"message": message}, {"Retry-After": 60})
        self._created.append(self.now())
        if any(len(body) > 65_536 for body in bodies):
            raise _invalid("Body is too long (maximum is 65536 characters)")

    def _new(self, **fields):
        id = next(self._ids)
        at = datetime.fromtimestamp(10**9 + id, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        when = "submitted_at" if "state" in fields else "created_at"
        url = f"{self.pull_url}#comment-{id}"
        return {"id": id, "user": self.account, "html_url": url, when: at} | fields


def _invalid(why):
    return Reply(422, {"message": "Unprocessable Entity", "errors": [why]})


class MockGitLab(MockForge):
    """A self-managed server, with the project in a subgroup."""

    HEAD_REF = "refs/merge-requests/{}/head"
    TOKEN = "mock-gitlab-token"
    PROJECT = "acme/retail/shop"
    RATE_PREFIX = "RateLimit"
    STRANGER = {"id": 2, "username": "stranger"}

    def __init__(self, repository, **options):
        super().__init__(repository, **options)
        self.account = {"id": 1, "username": "reviewer"}
        self.fork_deleted = False
        self.notes = []
        self.quick_actions = []
        self._refs = None

    @property
    def pull_url(self):
        return f"{self.url}/{self.project}/-/merge_requests/{self.number}"

    @property
    def env(self):
        return {"GITLAB_URL": self.url, "GITLAB_TOKEN": self.TOKEN}

    @property
    def inline(self):
        placed = [(note["position"], note["body"]) for note in self.notes if note["position"]]
        return [
            Anchored(at["new_path"], "RIGHT", at["new_line"], body)
            if at.get("new_line")
            else Anchored(at["new_path"], "LEFT", at["old_line"], body)
            for at, body in placed
        ]

    @property
    def summaries(self):
        return [note["body"] for note in self.notes if not note["position"]]

    def say(self, body, user=STRANGER, position=None):
        if len(body) > 1_000_000:
            raise Reply(400, {"message": "Note is too long (maximum is 1000000 characters)"})
        self.quick_actions += [line for line in body.split("\n") if line.startswith("/")]
        note = {"body": body, "author": user, "position": position, "system": False}
        self.notes.append({"id": len(self.notes) + 1} | note)
        return self.notes[-1]

    def token_of(self, call):
        bearer = call.headers.get("Authorization", "").partition(" ")[2]
        return call.headers.get("PRIVATE-TOKEN") or bearer or None

    def limited(self, headers):
        wait = headers["RateLimit-Reset"] - self.now()
        return Reply(429, b"Retry later", headers | {"Retry-After": int(wait)})

    def routes(self):
        request = f"/api/v4/projects/{quote(self.project, safe='')}/merge_requests/{self.number}"
        return [
            ("GET", "/api/v4/user", self._user),
            ("GET", request, self._request),
            ("GET", f"{request}/discussions", self._discussions),
            ("POST", f"{request}/discussions", self._discuss),
            ("POST", f"{request}/notes", self._note),
        ]

    def _user(self, call):
        return Reply(200, self.account) if self.token_of(call) else Reply(401, {"message": "401"})

    def _request(self, call):
        head = self.sha(self.head_ref)
        base = self.git("merge-base", "main", head).decode().strip()
        self._refs = {"base_sha": base, "start_sha": self.sha("main"), "head_sha": head}
        request = {
            "iid": self.number,
            "title": self.title,
            "description": None,
            "target_branch": "main",
            "source_project_id": None if self.fork_deleted else 2,
            "sha": head,
            "diff_refs": self._refs,
        }
        return Reply(200, request)

    def _discussions(self, call):
        reply = self.page(call, [{"id": str(n["id"]), "notes": [n]} for n in self.notes], 20)
        following = int(call.query.get("page", 1)) + 1
        reply.headers["X-Next-Page"] = following if "Link" in reply.headers else ""
        return reply

    def _discuss(self, call):
        position = call.json.get("position")
        if position:
            file = self.diff(self._refs["head_sha"]).get(position.get("new_path"))
            wanted = self._refs | {"position_type": "text", "old_path": file and file.old_path}
            lines = (position.get("old_line"), position.get("new_line"))
            if not file or lines not in file.lines or not wanted.items() <= position.items():
                return Reply(400, {"message": 'Note {:line_code=>["must be a valid line code"]}'})
        note = self.say(call.json["body"], self.account, position)
        return Reply(201, {"id": str(note["id"]), "notes": [note]})

    def _note(self, call):
        return Reply(201, self.say(call.json["body"], self.account))
