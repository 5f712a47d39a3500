#!/usr/bin/env python3
"""Measure the read API and the sender: reads a second, reads during flips, and use of a rate."""

from __future__ import annotations

import json
import random
import selectors
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from emulator import free_port, serving
from harness import build, generate, scratch

CONFIG = '[feeds.listings]\nsource = "feed.jsonl"\nid = "id"\n'
LISTINGS, CONNECTIONS, SECONDS = 150_000, 16, 10
FLIPS, FLIPPED_OBJECTS, READERS = 100, 1000, 2
# Requests, in a window of so many seconds, to a portal that takes so long to answer.
RATES = ((50, 1, 0.0), (50, 1, 0.1), (120, 60, 0.1))


@contextmanager
def site(config: str = CONFIG) -> Iterator[Path]:
    with scratch() as folder:
        (folder / "feedflip.toml").write_text(config)
        yield folder


@contextmanager
def served(sync: list[str], folder: Path) -> Iterator[int]:
    port = free_port()
    with serving([sync[0], "serve", "--listen", f"127.0.0.1:{port}"], port, folder):
        yield port


def publish(sync: list[str], folder: Path, objects: int, edition: int) -> None:
    lines = (json.dumps({"id": f"h{n}", "edition": edition}) + "\n" for n in range(objects))
    (folder / "feed.jsonl").write_text("".join(lines))
    subprocess.run(sync, cwd=folder, check=True, capture_output=True)


def reads_a_second(port: int) -> float:
    """Ask for random objects, one at a time on each connection, and check every reply."""
    pick, selector = random.Random(1), selectors.DefaultSelector()
    pending: dict[socket.socket, tuple[bytes, bytearray]] = {}

    def ask(connection: socket.socket) -> None:
        listing = b"L%09d" % pick.randrange(LISTINGS)
        pending[connection] = (listing, bytearray())
        path = b"/feeds/listings/objects/" + listing
        connection.sendall(b"GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n" % path)

    for _ in range(CONNECTIONS):
        connection = socket.create_connection(("127.0.0.1", port))
        selector.register(connection, selectors.EVENT_READ, connection)
        ask(connection)
    reads, began = 0, time.monotonic()
    while (elapsed := time.monotonic() - began) < SECONDS:
        for key, _ in selector.select():
            listing, reply = pending[key.data]
            received = key.data.recv(1 << 16)
            reply += received
            assert received and reply.startswith(b"HTTP/1.1 200"), reply
            if reply.rstrip().endswith(b"]}"):  # a listing ends with its only list
                assert b'{"id":"%s"' % listing in reply, reply
                reads += 1
                ask(key.data)
    for connection in pending:
        connection.close()
    return reads / elapsed


def measure_reads(sync: list[str]) -> None:
    with site() as folder:
        generate(folder / "feed.jsonl", LISTINGS, 0)
        subprocess.run(sync, cwd=folder, check=True, capture_output=True)
        with served(sync, folder) as port:
            rates = sorted(reads_a_second(port) for _ in range(3))
    shown = ", ".join(f"{rate:,.0f}" for rate in rates)
    print(f"{shown} reads a second of {LISTINGS:,} objects, over {CONNECTIONS} connections.")


def walk(api: HTTPConnection) -> int:
    """Page through the feed, check that it is one whole version, and return which."""
    versions, ids, query = set(), set(), ""
    while True:
        api.request("GET", f"/feeds/listings/objects?limit=100{query}")
        reply = api.getresponse()
        page = json.load(reply)
        assert reply.status == 200, page
        versions |= {page["version"], *(item["object"]["edition"] for item in page["objects"])}
        ids |= {item["id"] for item in page["objects"]}
        if page["cursor"] is None:
            assert len(versions) == 1 and len(ids) == FLIPPED_OBJECTS, (versions, len(ids))
            return int(versions.pop())
        query = f"&cursor={page['cursor']}"


def measure_flips(sync: list[str]) -> None:
    """Every flip changes every object, so that any mixture shows."""
    done = threading.Event()

    def read(port: int) -> list[int]:
        with closing(HTTPConnection("127.0.0.1", port)) as api:
            return [walk(api) for _ in iter(done.is_set, True)]

    with site() as folder:
        publish(sync, folder, FLIPPED_OBJECTS, 1)
        with served(sync, folder) as port, ThreadPoolExecutor(READERS) as pool:
            readers = [pool.submit(read, port) for _ in range(READERS)]
            try:
                for edition in range(2, FLIPS + 2):
                    publish(sync, folder, FLIPPED_OBJECTS, edition)
            finally:
                done.set()
            walks = [version for reader in readers for version in reader.result()]
    print(f"During {FLIPS} flips, {len(walks):,} walks saw {len(set(walks))} versions, each whole.")


class Portal(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, latency: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.latency = latency
        self.arrivals: list[float] = []


class Handler(BaseHTTPRequestHandler):
    server: Portal
    protocol_version = "HTTP/1.1"

    def do_PUT(self) -> None:
        self.server.arrivals.append(time.monotonic())
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(self.server.latency)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def measure_sender(sync: list[str], limit: int, window: int, latency: float) -> None:
    portal = Portal(latency)
    threading.Thread(target=portal.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{portal.server_port}/{{{{ id }}}}"
    to = f'destinations.portal = {{ kind = "http", url = "{url}", rate = "{limit}/{window}s" }}\n'
    objects = limit * max(2, 20 // window) + 1
    with site(CONFIG + to) as folder:
        publish(sync, folder, objects, 1)
    portal.shutdown()
    arrivals = sorted(portal.arrivals)
    assert len(arrivals) == objects, len(arrivals)
    assert all(b - a >= window for a, b in zip(arrivals, arrivals[limit:], strict=False))
    share = (objects - 1) / limit * window / (arrivals[-1] - arrivals[0])
    print(f"At {limit} in {window} s, with replies after {latency} s, a sender uses {share:.1%}.")


def main() -> None:
    sync = build()
    measure_reads(sync)
    measure_flips(sync)
    for rate in RATES:
        measure_sender(sync, *rate)


if __name__ == "__main__":
    main()
