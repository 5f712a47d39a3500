#!/usr/bin/env python3
"""Time a full scan and a 1% incremental run against a loopback API with latency.

If fetching a page overlaps with processing the one before, a scan takes no
longer when every record has to be parsed than when none has.
"""

from __future__ import annotations

import argparse
import json
import os
import threading
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import build, generate, measure, scratch

CONFIG = """\
[feeds.listings]
source = "{url}"
records = "value"
id = "id"
modified = "modified"
deleted_when = "has(record.deleted)"
rules = [{{ check = "price > 0" }}]
http.paging = {{ kind = "next_url", path = "next" }}
incremental.query.since = "{{{{ since }}}}"
"""


class Api(ThreadingHTTPServer):
    """Serves pages of listings, and tombstones for the deleted ones when asked for changes."""

    def __init__(self, page_size: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/listings"
        self.page_size = page_size
        self.latency = 0.0
        self.requests = 0
        self.listings: dict[str, tuple[str, bytes]] = {}
        self.matches: dict[str, list[bytes]] = {}
        self.tombstones: list[bytes] = []

    def load(self, feed: Path) -> None:
        before, self.listings = self.listings, {}
        for line in feed.read_bytes().splitlines():
            listing = json.loads(line)
            self.listings[listing["id"]] = (listing["modified"], line)
        gone = sorted(before.keys() - self.listings.keys())
        self.tombstones = [json.dumps({"id": key, "deleted": True}).encode() for key in gone]
        self.matches = {}

    def page(self, since: str, skip: int) -> bytes:
        if since not in self.matches:
            lines = [line for modified, line in self.listings.values() if modified >= since]
            self.matches[since] = lines + (self.tombstones if since else [])
        lines, end = self.matches[since], skip + self.page_size
        link = f"?since={since}&skip={end}" if end < len(lines) else None
        return b'{"next":%s,"value":[%s]}' % (json.dumps(link).encode(), b",".join(lines[skip:end]))


class Handler(BaseHTTPRequestHandler):
    server: Api

    def do_GET(self) -> None:
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))
        self.server.requests += 1
        time.sleep(self.server.latency)
        body = self.server.page(query.get("since", ""), int(query.get("skip", 0)))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listings", type=int, default=150_000)
    parser.add_argument("--page-size", type=int, default=500)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds")
    args = parser.parse_args()
    if args.listings < 1000 or args.page_size < 1 or args.latency <= 0:
        parser.error("give at least 1000 listings, a page size and a latency")

    os.environ["NO_PROXY"] = "127.0.0.1"
    sync, api, rows = build(), Api(args.page_size), []
    threading.Thread(target=api.serve_forever, daemon=True).start()
    with scratch() as folder:
        (folder / "feedflip.toml").write_text(CONFIG.format(url=api.url))

        def timed(name: str, latency: float, truth: dict[str, int], *flags: str) -> None:
            api.latency, api.requests = latency, 0
            seconds = measure([*sync, *flags], folder, truth).seconds
            rows.append(f"| {name} | {api.requests} | {seconds:.2f} |")

        truth = generate(folder / "feed.jsonl", args.listings, 0)
        api.load(folder / "feed.jsonl")
        timed("First load", args.latency, truth)
        rows.append(f"| The latency alone | {api.requests} | {api.requests * args.latency:.2f} |")
        same = {"inserted": 0, "updated": 0, "deleted": 0, "unchanged": args.listings}
        timed("Full scan, nothing changed", args.latency, same, "--full")

        # Other white space makes the coordinator parse every record, and gives workers nothing.
        api.matches[""] = [b"{ " + line[1:] for line in api.matches[""]]
        timed("Full scan, every record parsed, no latency", 0, same, "--full")
        timed("Full scan, every record parsed", args.latency, same, "--full")

        truth = generate(folder / "feed.jsonl", args.listings, 1)
        api.load(folder / "feed.jsonl")
        del truth["unchanged"]  # it sees only those within the overlap
        timed("Incremental run, 1% changed", args.latency, truth)

    print("| | Requests | Seconds |\n| --- | --- | --- |", *rows, sep="\n")


if __name__ == "__main__":
    main()
