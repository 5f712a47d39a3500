#!/usr/bin/env python3
"""Time the intake of events on one server, and count the requests that it makes on AWS.

A tenth of the events are resends, ids are random UUIDs, and there is a raw and a unique count.
"""

from __future__ import annotations

import argparse
import http.client
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import uuid
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from emulator import create_stack, emulator, free_port, serving
from harness import FEEDFLIP, cargo_build, measure, scratch
from posting import post_singly
from tables import target

CONFIG = """\
[events.played]
id = "event_id"
time = "at"
window = "24h"
lateness = "12h"
counts.plays = { by = ["video"], per = "hour" }
counts.viewers = { by = ["video"], per = "day", unique = ["user"], where = "!bot" }
"""
# Only what `--stack` needs. The functions make the same calls as the command.
TEMPLATE = """
Resources:
  Bucket: { Type: "AWS::S3::Bucket" }
  Queue: { Type: "AWS::SQS::Queue" }
  Table:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        [{ AttributeName: pk, AttributeType: S }, { AttributeName: sk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }, { AttributeName: sk, KeyType: RANGE }]
Outputs:
  Bucket: { Value: !Ref Bucket }
  Table: { Value: !Ref Table }
  Topic: { Value: unused }
""" + "".join(
    f"  {name}Queue: {{ Value: !Ref Queue }}\n"
    for name in ("Coordinator", "Worker", "Finalizer", "Ingest", "Deliver")
)


def generate(file: Path, size: int, seed: int = 0) -> dict[str, int]:
    """Write the last ten hours' events of 1,000 videos and 100,000 users. Returns the truth."""
    chance, now = random.Random(seed), int(time.time())
    recent: deque[str] = deque(maxlen=20_000)
    with file.open("w") as out:
        for number in range(size):
            if number % 10 == 9:
                out.write(chance.choice(recent))
                continue
            at = time.gmtime(now - 36_000 + 36_000 * number // size)
            event = {
                "event_id": str(uuid.UUID(int=chance.getrandbits(128), version=4)),
                "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", at),
                "video": f"video-{chance.randrange(1000)}",
                "user": f"user-{chance.randrange(100_000)}",
                "bot": chance.random() < 0.05,
            }
            recent.append(json.dumps(event) + "\n")
            out.write(recent[-1])
    return {"accepted": size - size // 10, "duplicates": size // 10}


def embedded(feedflip: str, size: int, repeats: int) -> float:
    """Print a row, and return the events a second."""
    runs = []
    for _ in range(repeats):
        with scratch() as folder:
            (folder / "feedflip.toml").write_text(CONFIG)
            truth = generate(folder / "events.jsonl", size)
            events = [feedflip, "--json", "--quiet", "events"]
            runs.append(measure([*events, "ingest", "played", "events.jsonl"], folder, truth))
            rows = subprocess.check_output([*events, "counts", "played", "plays"], cwd=folder)
            if sum(json.loads(row)["value"] for row in rows.splitlines()) != truth["accepted"]:
                sys.exit("the counts do not add up to the accepted events")
    seconds, peak = statistics.median(run.seconds for run in runs), max(run.peak_mb for run in runs)
    print(f"| {size:,} | {seconds:.1f} | {size / seconds:,.0f} | {peak:.0f} |", flush=True)
    return size / seconds


def post_and_count(feedflip: str, folder: Path, size: int, connections: int) -> tuple[float, float]:
    """Return the seconds until all are accepted, and until all are counted."""
    truth, port = generate(folder / "events.jsonl", size, seed=1), free_port()
    events = (folder / "events.jsonl").read_bytes().splitlines()

    def status() -> dict[str, Any]:
        command = [feedflip, "--json", "events", "status", "played"]
        return dict(json.loads(subprocess.check_output(command, cwd=folder)))

    before = status()["totals"]["accepted"]
    with serving([feedflip, "serve", "--listen", f"127.0.0.1:{port}"], port, folder):
        began, accepted = time.monotonic(), post_singly(port, events, connections)
        while status()["waiting"] > 0:
            time.sleep(0.1)
        counted = time.monotonic() - began
    if status()["totals"]["accepted"] - before != truth["accepted"]:
        sys.exit("the posted events were not counted exactly once")
    return accepted, counted


def single_posts(feedflip: str) -> None:
    print("| Connections | Accepted a second | Counted a second |")
    for connections, size in [(1, 3000), (30, 50_000), (200, 200_000)]:
        with scratch() as folder:
            (folder / "feedflip.toml").write_text(CONFIG)
            accepted, counted = post_and_count(feedflip, folder, size, connections)
        print(f"| {connections} | {size / accepted:,.0f} | {size / counted:,.0f} |", flush=True)
    target("Single events a second, counted", size / counted, "at least", 5000)


def folds(feedflip: str) -> None:
    """Single events are added to a day that has a large number of keys."""
    with scratch() as folder:
        (folder / "feedflip.toml").write_text(
            CONFIG.replace('["video"], per = "day"', '["event_id"], per = "day"')
        )
        truth = generate(folder / "events.jsonl", 235_000)
        measure(
            [feedflip, "--json", "--quiet", "events", "ingest", "played", "events.jsonl"],
            folder,
            truth,
        )
        measure([feedflip, "--quiet", "tick"], folder, {})
        old = set(folder.glob(".feedflip/events/played/sums/*"))
        post_and_count(feedflip, folder, 640, 1)
        new = set(folder.glob(".feedflip/events/played/sums/*")) - old
        written = sum(file.stat().st_size for file in new) / 1e6
    print(f"- The folds of 640 single events into 200,000 keys write {written:.2f} MB.")


class Meter(ThreadingHTTPServer):
    """Passes calls on to the emulator, and counts them as AWS would bill them."""

    request_queue_size = 128

    def __init__(self, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), Metered)
        self.upstream = urllib.parse.urlsplit(upstream).netloc
        self.billed: Counter[str] = Counter()
        self.lock = threading.Lock()


class Metered(BaseHTTPRequestHandler):
    server: Meter

    def pass_on(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action = self.headers.get("X-Amz-Target", "").split(".")[-1]
        with self.server.lock:
            if action == "PutItem":
                item = json.loads(body)["Item"].items()
                size = sum(len(name) + len("".join(value.values())) for name, value in item)
                self.server.billed["write units"] += math.ceil(size / 1024)
            else:
                self.server.billed[action or self.command] += 1
        connection = http.client.HTTPConnection(self.server.upstream)
        connection.request(self.command, self.path, body, dict(self.headers))
        reply = connection.getresponse()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.read())
        connection.close()

    do_GET = do_PUT = do_POST = pass_on


def on_aws(batch_sizes: list[int]) -> list[str]:
    feedflip, table = [FEEDFLIP, "--stack", "bench", "--quiet"], []
    with tempfile.TemporaryDirectory() as name, emulator(folder := Path(name)):
        create_stack("bench", TEMPLATE, {})
        (folder / "feedflip.toml").write_text(CONFIG)
        subprocess.run([*feedflip, "config", "push"], cwd=folder, check=True)
        meter = Meter(os.environ["AWS_ENDPOINT_URL"])
        threading.Thread(target=meter.serve_forever, daemon=True).start()
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{meter.server_port}"
        for size in batch_sizes:
            meter.billed.clear()
            # Enough batches for their share of one fold.
            for batch in range(32):
                truth = generate(folder / "events.jsonl", size, seed=size + batch)
                ingest = [*feedflip, "--json", "events", "ingest", "played", "events.jsonl"]
                measure(ingest, folder, truth)
            kinds = ("write units", "GetItem", "PUT", "GET")
            cells = [f"{1000 * meter.billed[kind] / (32 * size):,.0f}" for kind in kinds]
            table.append(f"| {size:,} | {' | '.join(cells)} |")
        meter.billed.clear()
        port = free_port()
        generate(folder / "events.jsonl", 1000)
        with serving([*feedflip, "serve", "--listen", f"127.0.0.1:{port}"], port, folder):
            post_singly(port, (folder / "events.jsonl").read_bytes().splitlines(), 1)
        table.append(f"- The API's calls for 1,000 single POSTs: {dict(meter.billed)}")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[50, 1000])
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    cargo_build("--package=feedflip")
    print("| Events | Seconds | Events a second | Peak MB |")
    rates = [embedded(FEEDFLIP, size, args.repeats) for size in args.sizes]
    if rates:
        target("Events a second, from the largest file", rates[-1], "at least", 100_000)
    single_posts(FEEDFLIP)
    folds(FEEDFLIP)
    if args.batch_sizes:
        rows = on_aws(args.batch_sizes)
        print(
            "| Events to a batch | Write units | Table reads | S3 PUT | S3 GET |", *rows, sep="\n"
        )


if __name__ == "__main__":
    main()
