"""The part of the Hugging Face hub's protocol that a download uses, on 127.0.0.1."""

import hashlib
import http.server
import json
import re
import threading
import urllib.parse

NAME = "owner/tiny"


class Hub(http.server.ThreadingHTTPServer):
    """One model. While `is_silent`, it takes requests and answers none."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.requests = {}, {}, []
        self.is_silent, self.closing = False, threading.Event()

    def publish(self, folder, ref="main"):
        """Returns the new commit's name."""
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        files = (path for path in folder.rglob("*") if path.is_file())
        self.commits[commit] = {x.relative_to(folder).as_posix(): x.read_bytes() for x in files}
        self.refs[ref] = commit
        return f"{NAME}@{commit}"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urllib.parse.urlsplit(self.path).path
        hub.requests.append(path)
        if hub.is_silent:
            return hub.closing.wait()
        match = re.fullmatch(rf"(?:/api/models)?/{NAME}(?:/(\w+)/([^/]+)/?(.*))?", path)
        if not match:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        kind, revision, file = match.groups()
        commit = hub.refs.get(revision or "main", revision)
        if not (files := hub.commits.get(commit)):
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if kind == "resolve":
            return self.answer(200, files[file], {"X-Repo-Commit": commit, "ETag": tags[file]})
        tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": tags[n]} for n in files]
        about = {"id": NAME, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return self.answer(200, json.dumps(tree if kind == "tree" else about).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
