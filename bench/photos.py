#!/usr/bin/env python3
"""Time resizing against vipsthumbnail, and what mirrored photos add to a sync.

It needs Debian's libvips-tools and 5 GB of disk, and checks the counts of photos and requests.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import Measure, build, measure, median, scratch
from run import REPEATS
from tables import cell, show, table, target

SIZES = {"card": "640x480", "large": "1600x1200"}
EXTENSIONS = {"jpeg": "jpg", "webp": "webp"}
PHOTOS_OF_A_LISTING = 30
FEED = """\
[feeds.homes]
source = "homes.jsonl"
id = "id"
layout = "packed"
"""
MEDIA = """\
[feeds.homes.media]
path = "photos"
url = "url"
id = "key"
hosts = ["127.0.0.1:{port}"]
to = "media"
base_url = "/media"
sizes = {{ card = "{card}", large = "{large}" }}
format = "{format}"
wait = "2h"
"""


class Host(ThreadingHTTPServer):
    """Serves the photo with the number in the path, and notes the numbers that are asked for."""

    def __init__(self, photo: Callable[[int], bytes]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.photo = photo
        self.asked: list[int] = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Host

    def do_GET(self) -> None:
        number = int(self.path[1:].partition("?")[0])
        self.server.asked.append(number)
        photo = self.server.photo(number)
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(photo), photo))


@contextmanager
def hosting(photo: Callable[[int], bytes]) -> Iterator[Host]:
    with Host(photo) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield host
        host.shutdown()


def configure(folder: Path, host: Host | None, form: str = "webp") -> None:
    folder.mkdir(exist_ok=True)
    media = MEDIA.format(port=host.server_port, format=form, **SIZES) if host else ""
    (folder / "feedflip.toml").write_text(FEED + media)


def write_feed(folder: Path, host: Host, homes: list[list[int]], signature: int = 0) -> None:
    """`homes` has the numbers of each listing's photos."""
    address = f"http://127.0.0.1:{host.server_port}/{{}}?signature={signature:064}"
    with (folder / "homes.jsonl").open("w") as feed:
        for number, keys in enumerate(homes):
            photos = [{"key": key, "url": address.format(key)} for key in keys]
            print(json.dumps({"id": number, "text": "Bright. " * 150, "photos": photos}), file=feed)


def mirror(sync: list[str], folder: Path, host: Host, new: list[int], total: int) -> Measure:
    """Time a sync, which has to ask for just the `new` photos and end with `total` stored."""
    host.asked.clear()
    result = measure(sync, folder, {})
    status = subprocess.check_output([sync[0], "status", "--json"], cwd=folder)
    photos = json.loads(status)["photos"]
    if sorted(host.asked) != sorted(new) or photos["stored"] != total:
        sys.exit(f"{len(host.asked)} requests for {len(new)} new photos of {total}: {photos}")
    return result


def make_jpegs(folder: Path, count: int) -> list[Path]:
    """Cuts from one picture, whose shapes and grain make files as large as a camera's."""
    steps = [
        *(f"perlin {side}.v 4400 3400 --cell-size {side} --seed 1" for side in (512, 64, 16)),
        ["bandjoin", "512.v 64.v 16.v", "shapes.v"],
        "gaussnoise grain.v 4400 3400 --mean 0 --sigma 0.04 --seed 1",
        "add shapes.v grain.v sum.v",
        "linear sum.v picture.v 100 128 --uchar",
        "copy picture.v colour.v --interpretation srgb",
    ]
    steps += [
        f"crop colour.v {n}.jpg[Q=92,subsample-mode=on] {n} {n} 4000 3000" for n in range(count)
    ]
    for step in steps:
        words = step.split() if isinstance(step, str) else step
        subprocess.run(["vips", *words], cwd=folder, check=True)
    return [folder / f"{number}.jpg" for number in range(count)]


def vipsthumbnail(files: list[Path], extension: str, processes: int) -> list[str]:
    """The command that makes both sizes, with the cores shared between `processes`."""
    threads = max(1, len(os.sched_getaffinity(0)) // processes)
    lines = []
    for share in (" ".join(one.name for one in files[at::processes]) for at in range(processes)):
        calls = (
            f"vipsthumbnail --vips-concurrency {threads} {share} --size {size} "
            f"-o 'out/%s.{name}.{extension}[Q=80,strip]'"
            for name, size in SIZES.items()
        )
        lines.append(f"({' && '.join(calls)}) &")
    return ["sh", "-c", "\n".join([*lines, "wait"])]


def resizing(sync: list[str], top: Path, count: int) -> None:
    files, rows, cores = make_jpegs(top, count), table(), len(os.sched_getaffinity(0))
    numbers, site = list(range(count)), top / "site"
    with hosting(lambda number: files[number].read_bytes()) as host:
        for form, extension in list(EXTENSIONS.items()) * REPEATS:
            shutil.rmtree(site, ignore_errors=True)
            configure(site, host, form)
            write_feed(site, host, [[number] for number in numbers])
            rows["feedflip"][form].append(mirror(sync, site, host, numbers, count))
            for name, processes in {"one process": 1, "a process for each core": cores}.items():
                shutil.rmtree(top / "out", ignore_errors=True)
                (top / "out").mkdir()
                command = vipsthumbnail(files, extension, processes)
                rows[f"vipsthumbnail, {name}"][form].append(measure(command, top, {}))
                if len(list((top / "out").iterdir())) != len(SIZES) * count:
                    sys.exit("vipsthumbnail has not made every file")
            for name, made in {"feedflip": site / "media", "vipsthumbnail": top / "out"}.items():
                size = sum(one.stat().st_size for one in made.rglob(f"*.{extension}")) / count
                print(f"{name} writes {size / 1e3:,.0f} kB of {form} for a photo", file=sys.stderr)
    show(f"{count} JPEGs of 12 megapixels and {files[0].stat().st_size / 1e6:.1f} MB", rows)
    own = rows.pop("feedflip")
    for form in EXTENSIONS:
        fastest = min(median(row[form]).seconds for row in rows.values())
        target(f"To {form}, against vips", median(own[form]).seconds / fastest, "at most", 1)
        target(f"To {form}, peak MB", median(own[form]).peak_mb, "under", 500)


def small_png(number: int) -> bytes:
    """Eight by eight random pixels, so that each photo has files of its own."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    pixels = random.Random(number)
    lines = b"".join(b"\0" + pixels.randbytes(8) for _ in range(8))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
    )


def bookkeeping(sync: list[str], top: Path, size: int) -> None:
    total, rows = size * PHOTOS_OF_A_LISTING, table()
    homes = [list(range(number, total, size)) for number in range(size)]
    plain, mirrored = top / "plain", top / "mirrored"
    with hosting(small_png) as host:
        configure(plain, None)
        configure(mirrored, host)

        def run(column: str, new: list[int], signature: int = 0) -> None:
            for folder in (plain, mirrored):
                write_feed(folder, host, homes, signature)
            rows["Without `media`"][column].append(measure(sync, plain, {}))
            rows["With it"][column].append(mirror(sync, mirrored, host, new, total))

        run("First load", list(range(total)))
        for day in range(REPEATS):
            changed = random.Random(day).sample(homes, size // 100)
            new = list(range(total, total + len(changed)))
            for home, number in zip(changed, new, strict=True):
                home.insert(0, number)
            total += len(new)
            run("1% have a new photo", new)
        for day in range(REPEATS):
            run("Every address signed anew", [], signature=1 + day)
    show(f"{size:,} listings of {PHOTOS_OF_A_LISTING} photos", rows)
    without, with_it = (median(row["1% have a new photo"]).seconds for row in rows.values())
    target("Seconds that photos add to a 1% sync", with_it - without, "under", 1)
    for command in ("verify", "gc"):
        print(f"- `{command}`: {cell([measure([sync[0], command, 'homes'], mirrored, {})])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["resizing", "bookkeeping"])
    parser.add_argument("--photos", type=int, default=60, help="to resize, 400 at most")
    parser.add_argument("--listings", type=int, default=15_000)
    arguments = parser.parse_args()
    sync = build()
    print("Seconds / CPU seconds / peak MB")
    with scratch() as top:
        if arguments.only != "bookkeeping":
            resizing(sync, top, arguments.photos)
        if arguments.only != "resizing":
            bookkeeping(sync, top, arguments.listings)


if __name__ == "__main__":
    main()
