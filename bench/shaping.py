#!/usr/bin/env python3
"""Time a mapping, a join and grouping on shuffled listings, and print the tables and targets.

It checks every run's counts, and needs 20 GB of disk.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from harness import build, generate, measure, median, scratch
from run import REPEATS, configure, first_load
from tables import show, table, target

MAPPING = """\
[feeds.listings.fields]
ref = "id"
changed = "modified"
title = "address.street + ', ' + address.city"
town = "title_case(address.city)"
postcode = "upper(address.postal_code)"
slug = "slug(address.city + ' ' + id)"
kind = "type"
status = "status == 'sold' ? 'sold' : 'available'"
price = "price"
per_m2 = "round(double(price) / double(area_m2))"
rooms = "rooms"
area = "area_m2"
position = "[address.lat, address.lon]"
text = "strip_html(description)"
photos = "coalesce(media, [])"
"""
STOCK = """\
[feeds.stock]
source = "stock.jsonl"
id = "id"
layout = "packed"
"""
JOIN = """\
[feeds.joined]
from = "listings"
join.stock = { feed = "stock", on = "id" }
layout = "packed"
"""
GROUP = """\
[feeds.buildings]
source = "rows.jsonl"
id = "building"
group = { into = "units", id = "id" }
layout = "packed"
"""
ROWS_IN_A_GROUP = 5


def mapping(sync: list[str], top: Path, feed: Path, size: int) -> None:
    mappings = {"As they come": "", "With 15 `fields`": MAPPING}
    folders = {name: configure(top / name, feed, more=keys) for name, keys in mappings.items()}
    rows = table()
    truth = generate(feed, size, 0, "--shuffle")
    for _ in range(REPEATS):
        for name, folder in folders.items():
            rows[name]["First load"].append(first_load(sync, folder, truth))
    for day in range(1, REPEATS + 1):
        truth = generate(feed, size, day, "--update", "--shuffle")
        for name, folder in folders.items():
            rows[name]["1% changed"].append(measure(sync, folder, truth))
    show(f"{size:,} listings", rows)
    print()
    for work, limit in (("First load", 2), ("1% changed", 1.3)):
        plain, mapped = (median(row[work]).seconds for row in rows.values())
        target(f"{work}, mapped against unmapped", mapped / plain, "at most", limit)


def write_stock(file: Path, size: int, day: int) -> None:
    """An object for each listing of day 0. Each day changes another hundredth."""
    with file.open("w") as out:
        out.writelines(
            f'{{"id":"L{n:09}","viewings":{2 if n % 100 < day else 1}}}\n' for n in range(size)
        )


def join(sync: list[str], top: Path, feed: Path, size: int) -> None:
    rows = table()

    def follow(work: str, truth: dict[str, int]) -> None:
        # The inputs run while the follower is not configured, so that it is timed alone.
        measure(sync, configure(top, feed, more=STOCK), {})
        folder = configure(top, feed, more=STOCK + JOIN)
        rows[work]["The follower's run"].append(measure([*sync, "joined"], folder, truth))

    write_stock(top / "stock.jsonl", size, 0)
    follow("First load", generate(feed, size, 0, "--shuffle"))
    for day in range(1, REPEATS + 1):
        write_stock(top / "stock.jsonl", size, day)
        follow("1% of the joined feed changed", {"seen": size // 100, "updated": size // 100})
    for day in range(1, REPEATS + 1):
        truth = generate(feed, size, day, "--update", "--shuffle")
        follow("1% of the listings changed", truth | {"unchanged": 0})
    show(f"{size:,} listings joined with as many objects", rows)
    print()
    first, *later = (median(row["The follower's run"]) for row in rows.values())
    target("A join, MB", max(run.peak_mb for run in (first, *later)), "under", 200)
    for side, run in zip(("the joined feed", "the listings"), later, strict=True):
        share = 100 * run.cpu_seconds / first.cpu_seconds
        target(f"1% of {side} changed, % of a first load's CPU time", share, "at most", 2)


def group(sync: list[str], top: Path, feed: Path, size: int) -> None:
    (top / "feedflip.toml").write_text(GROUP)
    generate(feed, size, 0, "--shuffle")
    rows, groups = table(), size // ROWS_IN_A_GROUP
    for day, work in enumerate(("First load", "1% changed")):
        with feed.open() as lines, (top / "rows.jsonl").open("w") as out:
            for line in lines:
                number = int(json.loads(line[: line.index(",")] + "}")["id"][1:])
                floor = 2 if number % 100 < day else 1
                out.write(f'{{"building":{number // ROWS_IN_A_GROUP},"floor":{floor},{line[1:]}')
        truth = {"updated": size // 100, "total": groups} if day else {"inserted": groups}
        rows[f"{groups:,} groups"][work].append(measure(sync, top, truth))
    show(f"{size:,} rows", rows)
    print()
    peak = max(run.peak_mb for row in rows.values() for runs in row.values() for run in runs)
    target("Grouping, MB", peak, "under", 300)


def main() -> None:
    parts = {"mapping": mapping, "join": join, "group": group}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--size", type=int, default=1_000_000, help="a multiple of 100")
    chosen = parser.parse_args()
    sync = build()
    print("Seconds / CPU seconds / peak MB: median times, and the highest peak.")
    for name in chosen.only:
        with scratch() as top:
            (top / name).mkdir()
            parts[name](sync, top / name, top / "feed.jsonl", chosen.size)


if __name__ == "__main__":
    main()
