#!/usr/bin/env python3
"""Time a first load and a 1% sync in every format, at one size and at ten times that.

A last run has as many ids as the small one but ten times the bytes, to tell which of the two
memory follows.
"""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Iterator

from harness import build, measure, scratch

FIELDS = ("id", "price", "town", "text")
# The start, each record, what is between records, the end, and the configuration's keys.
FORMATS = {
    "jsonl": ("", "{json}\n", "", "", ""),
    "json": ('{"homes": [', "{json}", ",", "]}", 'records = "homes"'),
    "csv": ("id,price,town,text\n", '{id},{price},{town},"{text}"\n', "", "", ""),
    "xml": ("<r>", "<h>{xml}</h>\n", "", "</r>", 'records = "r.h"'),
    "blm": (
        "#HEADER#\n#DEFINITION#\nid^price^town^text^~\n#DATA#\n",
        "{id}^{price}^{town}^{text}^~\n",
        "",
        "#END#\n",
        "",
    ),
}


def pieces(name: str, size: int, words: int, day: int) -> Iterator[str]:
    start, record, between, end, _ = FORMATS[name]
    yield start
    for number in range(size):
        price = str(number + (day if number % 100 == 0 else 0))
        values = (f"h{number}", price, "Westerdam", "ruime woning, " * words)
        home = dict(zip(FIELDS, values, strict=True))
        xml = "".join(f"<{field}>{value}</{field}>" for field, value in home.items())
        yield (between if number else "") + record.format(json=json.dumps(home), xml=xml, **home)
    yield end


def run(command: list[str], name: str, size: int, words: int) -> tuple[float, float, float]:
    """The first load's seconds, and the median seconds and highest peak of three 1% syncs."""
    runs = []
    with scratch() as folder:
        config = f'[feeds.homes]\nsource = "feed.{name}"\nid = "id"\n{FORMATS[name][4]}\n'
        (folder / "feedflip.toml").write_text(config)
        for day in range(4):
            with (folder / f"feed.{name}").open("w") as feed:
                feed.writelines(pieces(name, size, words, day))
            truth = {"updated": size // 100, "total": size} if day else {"inserted": size}
            runs.append(measure(command, folder, truth))
    seconds = statistics.median(run.seconds for run in runs[1:])
    return runs[0].seconds, seconds, max(run.peak_mb for run in runs[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    size, command = parser.parse_args().size, build()
    print("| | First load, s | 1% changed, s | Peak MB | MB with ten times the bytes alone |")
    for name in FORMATS:
        small, large = run(command, name, size, 70), run(command, name, 10 * size, 70)
        first, later = (
            f"{small[i]:.2f} → {large[i]:.2f} (×{large[i] / small[i]:.1f})" for i in (0, 1)
        )
        wide = run(command, name, size, 700)[2]
        peaks = f"{small[2]:.0f} → {large[2]:.0f} | {wide:.0f}"
        print(f"| {name} | {first} | {later} | {peaks} |", flush=True)


if __name__ == "__main__":
    main()
