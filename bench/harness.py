"""What the benchmarks share: building feedflip, generating listings, and timing a process."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent
TARGET = ROOT / "target"
DISTANT = str(TARGET / "release" / "feedflip-distant")
COUNTS = ("inserted", "updated", "unchanged", "deleted")


@dataclass
class Measure:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    written_mb: float


def build() -> list[str]:
    """Build feedflip, and return its command for one sync."""
    cargo = ["cargo", "build", "--locked", "--release", "-p", "feedflip", "--no-default-features"]
    subprocess.run([*cargo, "--target-dir", str(TARGET)], cwd=ROOT, check=True)
    return [str(TARGET / "release" / "feedflip"), "sync", "--json", "--quiet"]


def build_distant() -> None:
    """Build feedflip, and the program that runs its steps with S3's latency."""
    packages = ["-p", "feedflip", "-p", "feedflip-distant", "--no-default-features"]
    subprocess.run(["cargo", "build", "--locked", "--release", *packages], cwd=ROOT, check=True)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the build's disk, since /tmp may be in memory."""
    with tempfile.TemporaryDirectory(dir=TARGET) as name:
        yield Path(name)


def generate(feed: Path, size: int, day: int, *flags: str) -> dict[str, int]:
    """Write one day's feed, and return its true counts against the day before."""
    command = [sys.executable, str(BENCH / "listings.py"), str(size), "--day", str(day), *flags]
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
    report = json.loads(printed) if truth else {}
    counts = {name: report.get("counts", report)[name] for name in truth}
    if counts != truth:
        sys.exit(f"{command} counted {counts}, but the truth is {truth}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Measure(seconds, cpu_seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_oublock * 512 / 1e6)


def median(measures: list[Measure]) -> Measure:
    """The median times, and the highest sizes."""
    return Measure(
        statistics.median(one.seconds for one in measures),
        statistics.median(one.cpu_seconds for one in measures),
        max(one.peak_mb for one in measures),
        max(one.written_mb for one in measures),
    )
