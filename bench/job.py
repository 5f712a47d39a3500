#!/usr/bin/env python3
"""Take shuffled listings from a file, through a second day, to `export` and a file destination.

It times each step on one server, does the same through the functions on emulated AWS, and checks
every result against the source. It needs the emulator, which ./test installs, and 16 GB of memory.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

from aws import ON_STACK, deploy
from emulator import emulator, open_reply, set_up_tls, upload
from harness import FEEDFLIP, build_for_aws, generate, measure, scratch
from run import configure
from tables import cell

EMBEDDED = [FEEDFLIP, "--quiet", "--json"]
DESTINATION = 'destinations.site = {{ kind = "file", path = "{}" }}'


def checksum(lines: Iterable[bytes]) -> int:
    """The same for the same lines in any order."""
    return sum(zlib.crc32(line) for line in lines)


def check(what: str, lines: Iterable[bytes], expected: int) -> None:
    """A listing's line begins with its id, so the order of ids is that of the lines."""
    found, last = 0, b""
    for line in lines:
        if line <= last:
            sys.exit(f"{what} is not in order of id")
        found, last = found + zlib.crc32(line), line
    if found != expected:
        sys.exit(f"{what} does not have the lines of the source")


def on_one_server(folder: Path, feed: Path, truth: dict[str, int], expected: int) -> list[str]:
    configure(folder, feed, more=DESTINATION.format("site.jsonl"))
    export = ["sh", "-c", 'exec "$@" > export.jsonl', "sh", *EMBEDDED, "export", "listings"]
    measures = [
        measure([*EMBEDDED, "sync", "--no-deliver"], folder, truth),
        measure(export, folder, {}),
        measure([*EMBEDDED, "deliver", "listings"], folder, {}),
    ]
    for name in ("export.jsonl", "site.jsonl"):
        with (folder / name).open("rb") as lines:
            check(name, lines, expected)
    (folder / "export.jsonl").unlink()
    return [cell([one]) for one in measures]


def on_stack(
    folder: Path, feed: Path, truth: dict[str, int], expected: int, bucket: str
) -> list[str]:
    configure(folder, feed, more=DESTINATION.format(f"s3://{bucket}/exports/site.jsonl"))
    config = folder / "feedflip.toml"
    config.write_text(config.read_text().replace(feed.name, f"s3://{bucket}/incoming/{feed.name}"))
    subprocess.check_output([*ON_STACK, "config", "push"], cwd=folder)
    upload(f"/{bucket}/incoming/{feed.name}", feed)

    sync = measure([*ON_STACK, "sync", "--no-deliver"], folder, truth)
    began = time.monotonic()
    with subprocess.Popen([*ON_STACK, "export", "listings"], stdout=subprocess.PIPE) as export:
        check("the stack's export", export.stdout or [], expected)
    export_seconds = time.monotonic() - began
    deliver = measure([*ON_STACK, "deliver", "listings"], folder, {})
    with open_reply("s3", f"/{bucket}/exports/site.jsonl") as lines:
        check("the stack's file", lines, expected)
    return [f"{seconds:.0f}" for seconds in (sync.seconds, export_seconds, deliver.seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[150_000, 1_000_000])
    sizes = parser.parse_args().sizes
    build_for_aws()
    print("| Listings | Where | Day | `sync` | `export` | File destination |")
    for size in sizes:
        with scratch() as top:
            set_up_tls(top)
            with emulator(top, "https"):
                bucket, feed = deploy(), top / "feed.jsonl"
                for day in range(2):
                    truth = generate(feed, size, day, "--shuffle", *(["--update"] if day else []))
                    with feed.open("rb") as lines:
                        expected = checksum(lines)
                    job = (feed, truth, expected)
                    cells = on_one_server(top / "server", *job)
                    print(f"| {size:,} | server | {day + 1} | {' | '.join(cells)} |", flush=True)
                    cells = on_stack(top / "stack", *job, bucket)
                    print(f"| {size:,} | stack | {day + 1} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
