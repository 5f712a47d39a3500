#!/usr/bin/env python3
"""Time feedflip and its peers in turn, on generated feeds, and print the tables and targets.

Builds feedflip, installs the pinned peers into .tools/, and checks every run's counts against the
generator's. It needs 30 GB of disk and 8 GB of memory.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import BENCH, ROOT, Measure, build, generate, measure, median, scratch
from tables import cell, show, table, target

VENV = ROOT / ".tools" / "peers"
PYTHON = str(VENV / "bin" / "python")
REPEATS = 3
DELTAS = 21  # enough for patches to be merged

PEERS = {
    "DuckDB, hand-tuned": ["duckdb", "state", "feed.jsonl"],
    "delta-rs, tuned": ["delta", "state", "feed.jsonl", "--tuned"],
    "dlt, tuned": ["dlt", "state", "feed.jsonl", "--tuned"],
}
# The peers validate nothing. feedflip runs with a schema and a rule.
CONFIG = """\
[feeds.listings]
id = "id"
modified = "modified"
schema = "schema.json"
rules = [{ check = "price > 0" }]
"""
SCHEMA = {
    "required": ["id", "modified", "price"],
    "properties": {"price": {"type": "integer"}, "media": {"items": {"type": "string"}}},
}
KEYS = {
    "jsonl": "",
    "csv": 'types.price = "integer"',
    "xml": 'types.price = "integer"\nrecords = "listings.listing"',
}


def configure(folder: Path, feed: Path, layout: str = "packed", more: str = "") -> Path:
    folder.mkdir(exist_ok=True)
    (folder / feed.name).unlink(missing_ok=True)
    (folder / feed.name).symlink_to(feed)
    keys = f'source = "{feed.name}"\nlayout = "{layout}"\n{KEYS[feed.suffix[1:]]}\n{more}'
    (folder / "feedflip.toml").write_text(CONFIG + keys)
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    return folder


def first_load(command: list[str], folder: Path, truth: dict[str, int]) -> Measure:
    for state in ("state", ".feedflip"):
        shutil.rmtree(folder / state, ignore_errors=True)
    return measure(command, folder, truth)


def floor(name: str) -> list[str]:
    return [PYTHON, str(BENCH / "floors.py"), name, "feed.jsonl"]


def against_peers(sync: list[str], size: int, peers: list[str]) -> None:
    commands = {"feedflip, one core": ["taskset", "--cpu-list", "0", *sync], "feedflip": sync}
    commands |= {name: [PYTHON, str(BENCH / "peers.py"), *PEERS[name]] for name in peers}
    rows = table()
    with scratch() as top:
        feed = top / "feed.jsonl"
        folders = {name: configure(top / name, feed) for name in commands}
        truth = generate(feed, size, 0, "--shuffle")
        for _ in range(REPEATS):
            for name, command in commands.items():
                rows[name]["First load"].append(first_load(command, folders[name], truth))
        for day in range(1, REPEATS + 1):
            truth = generate(feed, size, day, "--update", "--shuffle")
            for name, command in commands.items():
                rows[name]["1% changed"].append(measure(command, folders[name], truth))
            rows["Hashing the file"]["1% changed"].append(measure(floor("hash"), top, {}))
        megabytes = feed.stat().st_size / 1e6
        show(f"{size:,} listings, {megabytes:,.0f} MB", rows)
        if size == 1_000_000:
            show_targets(rows, megabytes)
        reformatted(sync, folders["feedflip"], feed, size)
        small_deltas(sync, folders["feedflip"], feed)


def show_targets(rows: dict[str, dict[str, list[Measure]]], megabytes: float) -> None:
    first, later = (median(runs) for runs in rows["feedflip"].values())
    delta_rs = median(rows["delta-rs, tuned"]["First load"])
    hashing = median(rows["Hashing the file"]["1% changed"])
    print()
    target("First load, seconds, against delta-rs", first.seconds, "under", delta_rs.seconds)
    target("First load, MB", first.peak_mb, "under", 300)
    target("Bytes written for each one read", first.written_mb / megabytes, "at most", 1.4)
    target("1% changed, times hashing", later.seconds / hashing.seconds, "at most", 2)
    target("1% changed, MB", later.peak_mb, "under", 100)
    # Amdahl's law, solved for the share that more cores do not shorten.
    cores = len(os.sched_getaffinity(0))
    ratio = first.seconds / median(rows["feedflip, one core"]["First load"]).seconds
    target("Serial share of a first load", (cores * ratio - 1) / (cores - 1), "under", 0.1)


def reformatted(sync: list[str], folder: Path, feed: Path, size: int) -> None:
    """Every record gets other bytes, and keeps its content."""
    spaced, runs = feed.with_name("spaced.jsonl"), []
    with feed.open("rb") as lines, spaced.open("wb") as out:
        out.writelines(b"{ " + line[1:] for line in lines)
    spaced.rename(feed)
    for _ in range(2):
        feed.touch()
        runs.append(measure(sync, folder, {"updated": 0, "unchanged": size}))
    print(f"\nOnly reformatted: {cell(runs[:1])}, and the next time {cell(runs[1:])}.")


def small_deltas(sync: list[str], folder: Path, feed: Path) -> None:
    delta, runs = feed.with_name("delta.jsonl"), []
    configure(folder, delta, more='mode = "delta"')
    with feed.open() as shuffled:
        for _ in range(DELTAS):
            listings = [json.loads(next(shuffled)) | {"price": 1} for _ in range(10)]
            delta.write_text("".join(json.dumps(listing) + "\n" for listing in listings))
            runs.append(measure(sync, folder, {"updated": 10}))
    written = ", ".join(f"{run.written_mb:.2f}" for run in runs)
    print(f"\nA delta of 10: {median(runs).seconds:.3f} s. MB written, run by run: {written}.")


def single_files(sync: list[str]) -> None:
    commands = {"feedflip": sync, "Creating the files": floor("create")}
    commands["The same, and one flush"] = floor("flush")
    rows = table()
    with scratch() as top:
        truth = generate(top / "feed.jsonl", 150_000, 0, "--shuffle")
        for turn in range(REPEATS):
            for name, command in commands.items():
                # Nothing is removed in between, which would slow the file system down.
                folder = configure(top / f"{name} {turn}", top / "feed.jsonl", "objects")
                counts = {"inserted": truth["inserted"]}
                rows[name]["First load"].append(measure(command, folder, counts))
    show("150,000 listings, `objects`", rows)


def formats(sync: list[str], size: int) -> None:
    rows, megabytes = table(), {}
    with scratch() as top:
        for day in range(REPEATS + 1):
            feeds = [top / f"feed.{name}" for name in KEYS]
            flags = [("--shuffle", "--format", feed.suffix[1:]) for feed in feeds]
            truths = [
                generate(feed, size, day, *own) for feed, own in zip(feeds, flags, strict=True)
            ]
            for feed, truth in zip(feeds, truths, strict=True):
                name, work = feed.suffix[1:], "1% changed" if day else "First load"
                rows[name][work].append(measure(sync, configure(top / name, feed), truth))
                megabytes[name] = feed.stat().st_size / 1e6
    show(f"{size:,} listings", rows)
    speeds = (
        f"{name} {megabytes[name] / median(rows[name]['1% changed']).seconds:,.0f}" for name in KEYS
    )
    print(f"\nMB a second with 1% changed: {', '.join(speeds)}.")


def write_small_objects(feed: Path, size: int, day: int) -> dict[str, int]:
    """Of about 100 bytes. Each day changes another hundredth."""
    with feed.open("w") as out:
        out.writelines(
            f'{{"id":"p{n * 7919 % size:08}","modified":"2026-01-01T00:00:00Z",'
            f'"price":{2 if n % 100 < day else 1},"name":"product number {n:08}"}}\n'
            for n in range(size)
        )
    return {"updated": size // 100, "total": size} if day else {"inserted": size}


def scale(sync: list[str]) -> None:
    rows = table()
    for size, repeats in ((1_000_000, REPEATS), (10_000_000, REPEATS), (30_000_000, 1)):
        with scratch() as top:
            feed, row = top / "feed.jsonl", rows[f"{size:,}"]
            folder, truth = configure(top / "site", feed), write_small_objects(feed, size, 0)
            row["First load"] = [first_load(sync, folder, truth) for _ in range(repeats)]
            for day in range(1, repeats + 1):
                truth = write_small_objects(feed, size, day)
                row["1% changed"].append(measure(sync, folder, truth))
    show("Small objects", rows)
    print()
    for work in ("First load", "1% changed"):
        small, large, largest = (median(row[work]) for row in rows.values())
        target(f"{work}, ten million against one", large.seconds / small.seconds, "at most", 11)
        target(f"{work}, thirty million, MB", largest.peak_mb, "under", 1000)


def install_peers() -> None:
    subprocess.run([sys.executable, "-m", "venv", str(VENV)], check=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "-r", str(BENCH / "requirements.txt")], check=True)
    os.environ["RUNTIME__LOG_LEVEL"] = "ERROR"  # dlt warns about every batch


def main() -> None:
    parts = {
        "peers": lambda sync: against_peers(sync, 150_000, list(PEERS)),
        # dlt, by far the slowest, would double the time that this takes.
        "million": lambda sync: against_peers(sync, 1_000_000, list(PEERS)[:2]),
        "files": single_files,
        "formats": lambda sync: formats(sync, 150_000),
        "scale": scale,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    install_peers()
    sync = build()
    print("Seconds / CPU seconds / peak MB: median times, and the highest peak.")
    for name in chosen:
        parts[name](sync)


if __name__ == "__main__":
    main()
