#!/usr/bin/env python3
"""Sync listings through the real functions on emulated AWS, and price what their reports count.

It needs the emulator, which ./test installs, and 12 GB of memory for a million listings.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from bill import APART, LINES, Requests, bill, monthly_usage
from emulator import call, create_stack, emulator, set_up_tls, upload
from harness import FEEDFLIP, PROGRAMS, ROOT, build_for_aws, generate, scratch
from run import CONFIG, SCHEMA

ON_STACK = [FEEDFLIP, "--stack", "bench", "--quiet", "--json"]
TARGETS = {(15_000, "packed"): "under $6 and $1", (1_000_000, "packed"): "under $9 and $4"}


def deploy() -> str:
    """As `sam deploy` does, but with ordinary release builds. Returns the stack's bucket."""
    call("s3", "/code", b"", "PUT")
    call("s3", "/code/monitoring", (ROOT / "infra/monitoring.yaml").read_bytes(), "PUT")
    template = (ROOT / "infra/template.yaml").read_text()
    monitoring = os.environ["AWS_ENDPOINT_URL"] + "/code/monitoring"
    template = template.replace("monitoring.yaml", monitoring)
    for function in (ROOT / "functions").iterdir():
        name = f"feedflip-{function.name}"
        with scratch() as folder:
            with zipfile.ZipFile(folder / "code.zip", "w") as archive:
                archive.write(PROGRAMS / name, "bootstrap")
            upload(f"/code/{name}", folder / "code.zip")
        template = template.replace(f"../target/lambda/{name}/bootstrap.zip", f"s3://code/{name}")
    return create_stack(
        "bench", template, {"TickSchedule": "rate(1 day)", "MonitoringLevel": "lean"}
    )["Bucket"]


def sync(folder: Path, bucket: str, size: int, day: int, layout: str) -> Requests:
    feed = folder / "feed.jsonl"
    truth = generate(feed, size, day, "--shuffle", *(["--update"] if day else []))
    upload(f"/{bucket}/incoming/feed.jsonl", feed)
    keys = f'source = "s3://{bucket}/incoming/feed.jsonl"\nlayout = "{layout}"\n'
    (folder / "feedflip.toml").write_text(CONFIG + keys)
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    subprocess.check_output([*ON_STACK, "config", "push"], cwd=folder)
    report = json.loads(subprocess.check_output([*ON_STACK, "sync"], cwd=folder))
    if any(report["counts"][name] != count for name, count in truth.items()):
        sys.exit(f"it reported {report}, but the truth is {truth}")
    print(f"{size:,}, day {day}, {layout}: exact counts. {report['requests']}", file=sys.stderr)
    return dict(report["requests"])


def row(requests: Requests, size: int, layout: str) -> str:
    usage = monthly_usage(requests, size, layout == "packed")
    listed, allowed = bill(usage, False), bill(usage, True)
    counts = [requests[f"s3:{verb}Object"]["count"] for verb in ("Get", "Put")]
    dollars = [*listed.values(), sum(listed.values()), sum(allowed.values())]
    cells = [f"{size:,}", f"`{layout}`", *(f"{count:,}" for count in counts)]
    cells += [*(f"${amount:.2f}" for amount in dollars), TARGETS.get((size, layout), "")]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[15_000, 150_000, 1_000_000])
    sizes = parser.parse_args().sizes
    build_for_aws()
    columns = [
        "Listings",
        "Layout",
        "GET",
        "PUT",
        *LINES,
        "List prices",
        "With allowances",
        "Targets",
    ]
    print(f"| {' | '.join(columns)} |")
    for size in sizes:
        with scratch() as folder:
            set_up_tls(folder)
            with emulator(folder, "https"):
                bucket = deploy()
                # The emulator would take hours over a first load of single files.
                sync(folder, bucket, size, 0, "packed")
                for day, layout in enumerate(["packed", "objects"], 1):
                    requests = sync(folder, bucket, size, day, layout)
                    print(row(requests, size, layout), flush=True)
    print()
    for what, dollars in APART.items():
        print(f"{what}: ${dollars:.2f}")


if __name__ == "__main__":
    main()
