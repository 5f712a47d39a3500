#!/usr/bin/env python3
"""Time a 1% sync of generated listings, with feedflip and its peers in turn.

Builds feedflip, installs the pinned peers into .tools/, checks every run's
counts against the generator's, and prints a table of medians.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent
VENV = ROOT / ".tools" / "peers"
TARGET = ROOT / "target"
COUNTS = ("inserted", "updated", "unchanged", "deleted")

# The peers validate nothing. feedflip runs with a schema and a rule.
CONFIG = """\
[feeds.listings]
source = "feed.jsonl"
id = "id"
modified = "modified"
schema = "schema.json"
rules = [{ check = "price > 0" }]
"""
SCHEMA = {
    "required": ["id", "price", "address"],
    "properties": {"price": {"type": "integer"}, "media": {"items": {"type": "string"}}},
}


@dataclass
class Measure:
    seconds: float
    cpu_seconds: float
    peak_mb: float


def build() -> list[str]:
    """Build feedflip, and return its command for one sync."""
    cargo = ["cargo", "build", "--locked", "--release", "-p", "feedflip", "--no-default-features"]
    subprocess.run([*cargo, "--target-dir", str(TARGET)], cwd=ROOT, check=True)
    return [str(TARGET / "release" / "feedflip"), "sync", "--json", "--quiet"]


def prepare() -> dict[str, list[str]]:
    """Build and install the contenders. Each command syncs feed.jsonl in its folder."""
    python = str(VENV / "bin" / "python")
    subprocess.run([sys.executable, "-m", "venv", str(VENV)], check=True)
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "-r", str(BENCH / "requirements.txt")], check=True)
    peers = [python, str(BENCH / "peers.py")]
    return {
        "feedflip": build(),
        "dlt, tuned": [*peers, "dlt", "state", "feed.jsonl", "--tuned"],
        "DuckDB, hand-tuned": [*peers, "duckdb", "state", "feed.jsonl"],
    }


def generate(feed: Path, size: int, day: int) -> dict[str, int]:
    """Write one day's feed, and return its true counts against the day before."""
    command = [sys.executable, str(BENCH / "listings.py"), str(size), "--day", str(day)]
    done = subprocess.run([*command, "-o", str(feed)], check=True, capture_output=True)
    truth = json.loads(done.stderr)
    return {name: truth[name] for name in COUNTS}


def measure(command: list[str], folder: Path, truth: dict[str, int]) -> Measure:
    """Run one sync as a whole process, and refuse its time if its counts are wrong."""
    os.sync()  # so that it does not pay for flushing what others wrote
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        printed = output.read()
    if process.returncode != 0:
        sys.exit(f"{command} exited with {process.returncode}: {printed!r}")
    report = json.loads(printed)
    counts = {name: report.get("counts", report)[name] for name in truth}
    if counts != truth:
        sys.exit(f"{command} counted {counts}, but the truth is {truth}")
    return Measure(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def cell(measures: list[Measure]) -> str:
    seconds = statistics.median(m.seconds for m in measures)
    cpu_seconds = statistics.median(m.cpu_seconds for m in measures)
    return f"{seconds:.2f} / {cpu_seconds:.2f} / {max(m.peak_mb for m in measures):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listings", type=int, default=150_000)
    parser.add_argument("--days", type=int, default=3, help="how many 1%% syncs to time")
    args = parser.parse_args()
    if args.listings < 1000 or args.days < 1:
        parser.error("give at least 1000 listings and 1 day")

    os.environ["RUNTIME__LOG_LEVEL"] = "ERROR"  # dlt warns about every batch
    commands = prepare()
    measures: dict[str, list[Measure]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory(dir=TARGET) as scratch:
        feed = Path(scratch) / "feed.jsonl"
        for name in commands:
            folder = Path(scratch) / name
            folder.mkdir()
            (folder / "feed.jsonl").symlink_to(feed)
            (folder / "feedflip.toml").write_text(CONFIG)
            (folder / "schema.json").write_text(json.dumps(SCHEMA))
        for day in range(args.days + 1):
            truth = generate(feed, args.listings, day)
            for name, command in commands.items():
                measures[name].append(measure(command, Path(scratch) / name, truth))
        megabytes = feed.stat().st_size / 1e6

    print(f"{args.listings:,} listings, {megabytes:.0f} MB. Seconds / CPU seconds / peak MB.\n")
    print("| | First load | 1% changed |\n| --- | --- | --- |")
    for name, (first, *later) in measures.items():
        print(f"| {name} | {cell([first])} | {cell(later)} |")


if __name__ == "__main__":
    main()
