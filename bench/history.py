#!/usr/bin/env python3
"""Time `why` and a page of `changes` on a feed with thousands of kept versions.

Each request takes 30 ms, and all share 70 MB a second. Every version changes some random objects,
and one object changes in all of them.
"""

from __future__ import annotations

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path

from harness import DISTANT, FEEDFLIP, build_distant, scratch
from run import configure

OBJECTS = 15_000
CHANGES_A_VERSION = 150
PAGE = 1000


def publish(folder: Path, feed: Path, numbers: set[int], price: int) -> None:
    line = '{{"id":"p{:05}","modified":"2026-01-01T00:00:00Z","price":{}}}\n'
    feed.write_text("".join(line.format(number, price) for number in sorted(numbers)))
    subprocess.check_output([FEEDFLIP, "sync", "--quiet"], cwd=folder)


def time_step(folder: Path, step: list[str], lines: int) -> None:
    began = time.monotonic()
    found = int(subprocess.check_output([DISTANT, *step], cwd=folder))
    if found != lines:
        sys.exit(f"{step} gave {found} lines, but the truth is {lines}")
    print(f"| `{' '.join(step)}` | {lines:,} | {time.monotonic() - began:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--versions", type=int, default=3000)
    versions = parser.parse_args().versions
    build_distant()
    chance = random.Random(1)
    changed = [set(range(OBJECTS))]
    changed += [{0, *chance.sample(range(OBJECTS), CHANGES_A_VERSION)} for _ in range(versions - 1)]
    with scratch() as top:
        feed = top / "feed.jsonl"
        folder = configure(top / "site", feed, more='mode = "delta"')
        for price, numbers in enumerate(changed, start=1):
            publish(folder, feed, numbers, price)
        print("| | Lines | Seconds |")
        for number in (0, OBJECTS // 2):
            time_step(folder, ["why", f"p{number:05}"], sum(number in ids for ids in changed))
        for since in (0, 2, versions // 2, versions - 1):
            touched = len(set().union(*changed[since:]))
            time_step(folder, ["changes", str(since)], min(touched, PAGE))


if __name__ == "__main__":
    main()
