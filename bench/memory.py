#!/usr/bin/env python3
"""Measure the peak memory of each command that reads or delivers a version, at several sizes.

The source is not in order of id, and the feed has had a second day with 1% changed.
"""

from __future__ import annotations

import argparse
import socket
import subprocess
from pathlib import Path

from harness import build, generate, measure, scratch
from run import configure, write_small_objects

FILE = 'destinations.site = { kind = "file", path = "site.csv" }'
PORTAL = 'destinations.portal = {{ kind = "http", url = "http://127.0.0.1:{}/{{{{ id }}}}" }}'
COMMANDS = (
    "export listings",
    "export listings --format csv",
    "changes listings --since 0",
    "get listings {id}",
    "why listings {id}",
    "deliver listings",
    "verify listings",
    "rollback listings --to 1",
    "gc listings --grace 0s --compact-all",
)


def until_first_request(feedflip: str, folder: Path, feed: Path, layout: str) -> str:
    """The peak of a sender that has planned a portal's whole backlog."""
    with socket.create_server(("127.0.0.1", 0)) as portal:
        portal.settimeout(600)
        configure(folder, feed, layout, PORTAL.format(portal.getsockname()[1]))
        with subprocess.Popen([feedflip, "--quiet", "deliver", "listings"], cwd=folder) as sender:
            try:
                with portal.accept()[0]:
                    status = Path(f"/proc/{sender.pid}/status").read_text()
            finally:
                sender.kill()
    kibibytes = int(status.split("VmHWM:")[1].split()[0])
    return f"{kibibytes * 1024 / 1e6:.0f}"


def peaks(sync: list[str], size: int, has_listings: bool, layout: str) -> list[str]:
    with scratch() as top:
        feed = top / "feed.jsonl"
        folder = configure(top / "site", feed, layout, FILE)
        for day in (0, 1):
            if has_listings:
                truth = generate(feed, size, day, "--shuffle", *(["--update"] if day else []))
            else:
                truth = write_small_objects(feed, size, day)
            measure([*sync, "--no-deliver"], folder, truth)
        with feed.open() as lines:
            first_id = next(lines).split('"')[3]
        cells = []
        for command in COMMANDS:
            words = command.format(id=first_id).split()
            silent = ["sh", "-c", 'exec "$@" > /dev/null', "sh", sync[0], "--quiet", *words]
            taken = measure(silent, folder, {})
            cells.append(f"{taken.peak_mb:.0f} ({taken.seconds:.1f} s)")
        return [*cells, until_first_request(sync[0], folder, feed, layout)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000_000, 3_000_000])
    parser.add_argument("--listings", action="store_true", help="of 1.8 kB, rather than 100 bytes")
    parser.add_argument("--layout", choices=["packed", "objects"], default="packed")
    arguments = parser.parse_args()
    sync = build()
    columns = [peaks(sync, size, arguments.listings, arguments.layout) for size in arguments.sizes]
    print(f"| Peak MB | {' | '.join(f'{size:,}' for size in arguments.sizes)} |")
    for name, *cells in zip([*COMMANDS, "deliver, to a portal"], *columns, strict=True):
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
