#!/usr/bin/env python3
"""Time each step of a huge feed with S3's latency added, and measure its largest item and message.

Each request for a file takes 30 ms, and all share 70 MB a second.
"""

from __future__ import annotations

import argparse
import json
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from harness import DISTANT, FEEDFLIP, Measure, build_distant, measure, scratch
from run import configure, write_small_objects

KEEP = 'keep = { versions = 1, age = "0s" }'


def largest_item(folder: Path) -> int:
    columns = {"feeds": "body", "results": "result", "reports": "report"}
    with closing(sqlite3.connect(folder / ".feedflip" / "state.db")) as state:
        queries = (f"SELECT max(length({name})) FROM {table}" for table, name in columns.items())
        return max(int(state.execute(query).fetchone()[0] or 0) for query in queries)


def cell(measures: list[Measure]) -> str:
    seconds, megabytes = max(m.seconds for m in measures), max(m.peak_mb for m in measures)
    return f"{seconds:.0f} s, {megabytes:,.0f} MB"


def sync(title: str, folder: Path, truth: dict[str, int]) -> None:
    measures, item = defaultdict(list), 0
    # The first finalizer sends out the reduce tasks.
    for name in ("coordinate", "work", "finalize", "work", "finalize", "collect"):
        measures[name].append(measure([DISTANT, name], folder, {}))
        item = max(item, largest_item(folder))
    del measures["work"]
    runs = [FEEDFLIP, "runs", "listings", "--json"]
    reports = map(json.loads, subprocess.check_output(runs, cwd=folder).splitlines())
    counts = max(reports, key=lambda report: report["run"])["counts"]
    if any(counts[name] != count for name, count in truth.items()):
        sys.exit(f"it counted {counts}, but the truth is {truth}")
    message = max(map(len, (folder / "queue.jsonl").read_bytes().splitlines()))
    (folder / "queue.jsonl").unlink()
    print(
        f"| {title} | {' | '.join(map(cell, measures.values()))} | {item:,} | {message} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=10_000_000)
    size = parser.parse_args().objects
    build_distant()
    print("| | Coordinator | Finalizer | `gc` | Largest item | Largest message |")
    with scratch() as top:
        feed = top / "feed.jsonl"
        folder = configure(top / "site", feed, more=KEEP)
        sync("First load", folder, write_small_objects(feed, size, 0))
        sync("1% changed", folder, write_small_objects(feed, size, 1))
        # The patches then pass an eighth of the base.
        write_small_objects(feed, size, 13)
        sync("12% changed, index rewritten", folder, {"updated": 12 * size // 100})
        # Without most of the first packs' objects, these are compacted.
        with feed.open() as lines, (top / "cut.jsonl").open("w") as cut:
            cut.writelines(line for n, line in enumerate(lines) if n >= size // 8 or n % 5 > 2)
        (top / "cut.jsonl").rename(feed)
        sync("7.5% deleted, packs compacted", folder, {"deleted": size // 8 * 3 // 5})


if __name__ == "__main__":
    main()
