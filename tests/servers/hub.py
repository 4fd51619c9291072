"""A stand-in for the parts of the Hugging Face Hub that reading and uploading use."""

import base64
import hashlib
import json
import math
import re
import time
import uuid
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlparse

from tests.servers.base import Handler, serve

TOKEN = "hf_secretTokenForTests"


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)
    history: list = field(default_factory=list)  # the paths that each commit changed

    @property
    def files(self):
        return self.commits[self.refs["main"]]

    def commit(self, files, ref="main"):
        self.refs[ref] = sha = hashlib.sha1(uuid.uuid4().bytes).hexdigest()
        self.commits[sha] = dict(files)
        return sha


def _oid(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


def _is_large(path):
    return not path.endswith((".json", ".md", ".txt", ".metadata"))


@dataclass
class Quota:
    """So many calls in a fixed window of seconds."""

    most: int
    window: float
    used: int = 0
    ends: float = 0

    def seconds_to_wait(self):
        if (now := time.monotonic()) >= self.ends:
            self.used, self.ends = 0, now + self.window
        self.used += 1
        return math.ceil(self.ends - now) if self.used > self.most else 0


class Hub:
    """`fault` may answer a request in the Hub's place, or say how much of a file to send.

    Large files are served by a second host, at signed addresses that last until `expire`.
    """

    def __init__(self):
        self.reset()
        self.url = f"http://127.0.0.1:{serve(type('H', (_Handler,), {'hub': self}))}"
        self.files_url = f"http://127.0.0.1:{serve(type('F', (_FileHost,), {'hub': self}))}"

    def reset(self):
        self.repos, self.blobs, self.requests, self.sent, self.fault = {}, {}, [], 0, None
        self.signed, self.ranges, self.leaks = {}, [], []
        self.resolves, self.commits = Quota(3000, 300), Quota(128, 3600)
        self.is_allowance_spent = False

    def expire(self):
        self.signed.clear()

    def add(self, name, files, **settings):
        repo = self.repos[name] = Repo(**settings)
        repo.commit(
            {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        )
        return repo

    def count(self, word):
        return sum(word in request for request in self.requests)


class _Sender(Handler):
    def send_file(self, data, headers):
        status = 200
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, stop = int(wanted[1]), min(len(data), int(wanted[2] or len(data)) + 1)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            self.hub.ranges.append((start, stop, len(data)))
            data, status = data[start:stop], 206
        else:
            headers["ETag"] = f'"{_oid(data)}"'
        self.hub.sent += len(data[: self.cut]) * (self.command == "GET")
        return self.reply(status, data, headers, self.cut)


class _FileHost(_Sender):
    def handle_request(self):
        self.cut = None
        if "Authorization" in self.headers:
            self.hub.leaks.append(self.headers["Authorization"])
        if (data := self.hub.signed.get(self.path)) is None:
            return self.reply(403, b"<Error><Message>Request has expired</Message></Error>")
        return self.send_file(data, {})


class _Handler(_Sender):
    def handle_request(self):
        url = urlparse(self.path)
        self.query = parse_qs(url.query)
        self.hub.requests.append(f"{self.command} {url.path}")
        self.cut = self.hub.fault(self) if self.hub.fault else None
        if self.cut is True:
            return None
        if url.path == "/api/repos/create":
            return self.create()
        if url.path.startswith("/blobs/"):
            self.hub.blobs[url.path.removeprefix("/blobs/")] = self.body
            return self.reply(200)
        if url.path == "/api/validate-yaml":
            return self.reply(200, {})
        route = r"(?:/api)?(?:/datasets|/models)?/([^/]+/[^/]+?)(?:\.git)?"
        route += r"(?:/([\w-]+)(?:/([^/]+)/?(.*))?)?"
        match = re.fullmatch(route, url.path)
        self.name, action, revision, self.file = (unquote(part or "") for part in match.groups())
        self.repo = self.hub.repos.get(self.name)
        known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.repo is None or (self.repo.private and not known):
            return self.refuse(401, "RepoNotFound")
        if self.repo.gated and not known and action == "resolve":
            return self.refuse(401, "GatedRepo")
        revision = "main" if action in ("", "info", "settings") else revision
        self.sha = self.repo.refs.get(revision, revision)
        if self.sha not in self.repo.commits:
            return self.refuse(404, "RevisionNotFound")
        self.files = self.repo.commits[self.sha]
        return getattr(self, f"on_{action.replace('-', '_') or 'revision'}")()

    def refuse(self, status, code):
        self.reply(status, {"error": code}, {"X-Error-Code": code})

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked.get('organization') or 'someone'}/{asked['name']}"
        exists = name in self.hub.repos
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply(401, {"error": "Invalid username or password."})
        if not exists:
            private = asked.get("private") or asked.get("visibility") == "private"
            self.hub.add(name, {".gitattributes": ""}, private=private)
        return self.reply(409 if exists else 200, {"url": f"{self.hub.url}/datasets/{name}"})

    def on_settings(self):
        asked = json.loads(self.body)
        self.repo.private = asked.get("private") or asked.get("visibility") == "private"
        self.reply(200, {})

    def on_revision(self):
        siblings = [{"rfilename": path} for path in self.files]
        self.reply(
            200,
            {"id": self.name, "sha": self.sha, "private": self.repo.private, "siblings": siblings},
        )

    def entry(self, path):
        if path not in self.files:
            return {"type": "directory", "path": path, "oid": "0" * 40, "size": 0}
        return {
            "type": "file",
            "path": path,
            "size": len(self.files[path]),
            "oid": _oid(self.files[path]),
        }

    def paths(self):
        steps = [path.split("/") for path in self.files]
        return sorted({"/".join(s[:n]) for s in steps for n in range(1, len(s) + 1)})

    def on_tree(self):
        prefix = self.file and self.file + "/"
        deep = self.query.get("recursive", [""])[0].lower() in ("true", "1")
        found = [
            p
            for p in self.paths()
            if p.startswith(prefix) and (deep or "/" not in p[len(prefix) :])
        ]
        if not found and prefix:
            return self.refuse(404, "EntryNotFound")
        return self.reply(200, [self.entry(path) for path in found])

    def on_paths_info(self):
        asked = parse_qs(self.body.decode()).get("paths", [])
        self.reply(200, [self.entry(path) for path in self.paths() if path in asked])

    def on_resolve(self):
        headers = {"X-Repo-Commit": self.sha}
        if seconds := self.hub.resolves.seconds_to_wait():
            return self.reply(429, {}, {"RateLimit": f'"resolvers";r=0;t={seconds}'})
        if self.file not in self.files:
            return self.reply(404, {}, headers | {"X-Error-Code": "EntryNotFound"})
        data = self.files[self.file]
        if not self.file.endswith((".parquet", ".arrow", ".gz", ".zst")):
            return self.send_file(data, headers)
        path = f"/signed?Signature={uuid.uuid4().hex}"
        self.hub.signed[path] = data
        headers |= {"X-Linked-Size": len(data), "X-Linked-ETag": f'"{_oid(data)}"'}
        return self.reply(302, b"", headers | {"Location": self.hub.files_url + path})

    def on_preupload(self):
        answers = []
        for path in (file["path"] for file in json.loads(self.body)["files"]):
            answer = {
                "path": path,
                "uploadMode": "lfs" if _is_large(path) else "regular",
                "shouldIgnore": False,
            }
            if (data := self.files.get(path)) is not None:
                answer["oid"] = hashlib.sha256(data).hexdigest() if _is_large(path) else _oid(data)
            answers.append(answer)
        self.reply(200, {"files": answers})

    def on_info(self):
        if self.hub.is_allowance_spent:
            return self.reply(402, {"error": "Payment required"})
        objects = json.loads(self.body)["objects"]
        for one in objects:
            if one["oid"] not in self.hub.blobs:
                one["actions"] = {"upload": {"href": f"{self.hub.url}/blobs/{one['oid']}"}}
        self.reply(200, {"transfer": "basic", "objects": objects})
        return None

    def on_commit(self):
        if seconds := self.hub.commits.seconds_to_wait():
            error = "You have exceeded the rate limit for repository commits (128 per hour). "
            error += f"You can retry this action in {math.ceil(seconds / 60)} minutes."
            return self.reply(429, {"error": error}, {"RateLimit": '"api";r=900;t=7'})
        files, changed = dict(self.files), []
        for line in map(json.loads, self.body.splitlines()[1:]):
            value = line["value"]
            changed.append(value["path"])
            if line["key"] == "deletedFile":
                del files[value["path"]]
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.hub.blobs[value["oid"]]
            else:
                files[value["path"]] = base64.b64decode(value["content"])
        self.repo.history.append(changed)
        sha = self.repo.commit(files)
        self.reply(
            200,
            {"commitOid": sha, "commitUrl": f"{self.hub.url}/datasets/{self.name}/commit/{sha}"},
        )
        return None
