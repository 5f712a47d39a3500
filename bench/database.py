#!/usr/bin/env python3
"""Time the way from a source file to a PostgreSQL table, for feedflip and its peers in turn.

It starts Debian's PostgreSQL with its default settings, and compares the tables after each run.
"""

from __future__ import annotations

import argparse
import glob
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from emulator import free_port
from harness import BENCH, build, generate, measure, scratch
from run import PYTHON, REPEATS, configure, install_peers
from tables import show, table

DESTINATION = """\
[feeds.listings.destinations.site]
kind = "sql"
url = "{url}"
table = "by_feedflip"
columns.price = "integer"
columns.city = {{ path = "address.city", type = "text" }}
columns.object = {{ path = ".", type = "json" }}
"""
TABLES = {"feedflip": "by_feedflip", "A careful script": "listings", "dlt": "by_dlt.listings"}
DIGEST = "SELECT count(*), sum(hashtext(concat_ws('|', id, price, city, object))) FROM {}"


def psql(url: str, statement: str) -> str:
    command = ["psql", "-XqAt", url, "-c", statement]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@contextmanager
def postgres() -> Iterator[str]:
    """Yields its URL."""
    programs, port = max(glob.glob("/usr/lib/postgresql/*/bin")), str(free_port())
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        if user:
            shutil.chown(folder, user)
        create = [f"{programs}/initdb", "-D", "data", "-U", "site", "-E", "UTF8", "--no-locale"]
        subprocess.run(create, user=user, cwd=folder, check=True, capture_output=True)
        serve = [f"{programs}/postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with subprocess.Popen(serve, user=user, cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:
                is_ready = ["pg_isready", "--quiet", "-h", "127.0.0.1", "-p", port]
                while server.poll() is None and subprocess.run(is_ready, check=False).returncode:
                    time.sleep(0.1)
                yield f"postgres://site@127.0.0.1:{port}/postgres"
            finally:
                server.terminate()


def against_peers(sync: list[str], size: int) -> None:
    rows, peer = table(), [PYTHON, str(BENCH / "sql_peers.py")]
    with postgres() as url, scratch() as top:
        feed = top / "feed.jsonl"
        folder = configure(top / "site", feed, more=DESTINATION.format(url=url))
        commands = {"feedflip": sync, "A careful script": [*peer, "script", url, str(feed)]}
        commands["dlt"] = [*peer, "dlt", url, str(feed)]

        def run_each(work: str, truth: dict[str, int]) -> None:
            for name, command in commands.items():
                psql(url, "CHECKPOINT")  # so that none pays for what another wrote
                rows[name][work].append(measure(command, folder, truth if command is sync else {}))
            digests = {psql(url, DIGEST.format(name)) for name in TABLES.values()}
            assert len(digests) == 1 and digests.pop().startswith(f"{size}|"), digests

        truth = generate(feed, size, 0, "--shuffle")
        for _ in range(REPEATS):
            psql(url, "DROP SCHEMA IF EXISTS public, by_dlt CASCADE; CREATE SCHEMA public")
            shutil.rmtree(folder / ".feedflip", ignore_errors=True)
            run_each("First load", truth)
        for day in range(1, REPEATS + 1):
            run_each("1% changed", generate(feed, size, day, "--shuffle"))
    show(f"{size:,} listings", rows)


def delivery_alone(sync: list[str], size: int) -> None:
    rows, feedflip = table(), [sync[0], "--quiet"]
    with postgres() as url, scratch() as top:
        feed = top / "feed.jsonl"
        folder = configure(top / "site", feed, more=DESTINATION.format(url=url))
        for day, work in enumerate(["First load", "1% changed"]):
            measure([*sync, "--no-deliver"], folder, generate(feed, size, day, "--shuffle"))
            for command in ("deliver", "verify"):
                taken = measure([*feedflip, command, "listings"], folder, {})
                rows[f"`{command}`"][work].append(taken)
    show(f"{size:,} listings", rows)


def main() -> None:
    parts = {
        "peers": lambda sync: against_peers(sync, 150_000),
        "million": lambda sync: delivery_alone(sync, 1_000_000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    install_peers()
    sync = build()
    print(
        "Seconds / CPU seconds / peak MB, without the server's: median times, and the highest peak."
    )
    for name in chosen:
        parts[name](sync)


if __name__ == "__main__":
    main()
