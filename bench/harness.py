"""What the benchmarks share: building feedflip, generating listings, and timing a process.

With FEEDFLIP_PROGRAMS they build nothing, and measure the programs in that folder.
"""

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
PREBUILT = os.environ.get("FEEDFLIP_PROGRAMS")
PROGRAMS = Path(PREBUILT).resolve() if PREBUILT else TARGET / "release"
FEEDFLIP = str(PROGRAMS / "feedflip")
DISTANT = str(PROGRAMS / "feedflip-distant")
COUNTS = ("inserted", "updated", "unchanged", "deleted")


@dataclass
class Measure:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    written_mb: float


def cargo_build(*arguments: str) -> None:
    if PREBUILT:
        return
    cargo = ["cargo", "build", "--locked", "--release", "--target-dir", str(TARGET)]
    subprocess.run([*cargo, *arguments], cwd=ROOT, check=True)


def build() -> list[str]:
    """Build feedflip, and return its command for one sync."""
    cargo_build("--package=feedflip", "--no-default-features")
    return [FEEDFLIP, "sync", "--json", "--quiet"]


def build_distant() -> None:
    """Build feedflip, and the program that runs its steps with S3's latency."""
    cargo_build("--package=feedflip", "--package=feedflip-distant", "--no-default-features")


def build_for_aws() -> None:
    """Build feedflip with its AWS back end, and the functions."""
    functions = (f"--package=feedflip-{path.name}" for path in (ROOT / "functions").iterdir())
    cargo_build("--package=feedflip", *functions)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the build's disk, since /tmp may be in memory."""
    TARGET.mkdir(exist_ok=True)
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
