#!/usr/bin/env python3
"""Other ways to keep a PostgreSQL table in step with a feed of listings.py.

sql_peers.py script URL FEED   a careful script: COPY aside, upsert what differs, delete the absent
sql_peers.py dlt URL FEED      dlt's replace through a staging table, from Arrow batches as CSV
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

RAW = r"WITH (FORMAT csv, QUOTE e'\x01', DELIMITER e'\x02')"
SCRIPT = """
CREATE TABLE IF NOT EXISTS listings (id text PRIMARY KEY, price bigint, city text, object jsonb);
CREATE TEMP TABLE incoming (object jsonb);
\\copy incoming FROM '{feed}' {raw}
ANALYZE incoming;
INSERT INTO listings
  SELECT i.object->>'id', (i.object->>'price')::bigint, i.object->'address'->>'city', i.object
  FROM incoming i LEFT JOIN listings l ON l.id = i.object->>'id'
  WHERE l.object IS DISTINCT FROM i.object
  ON CONFLICT (id) DO UPDATE
  SET price = excluded.price, city = excluded.city, object = excluded.object;
DELETE FROM listings l WHERE NOT EXISTS (SELECT FROM incoming i WHERE i.object->>'id' = l.id);
"""


def load_with_script(url: str, feed: str) -> None:
    command = ["psql", "-Xq1", "-v", "ON_ERROR_STOP=1", "-f", "-", url]
    subprocess.run(command, input=SCRIPT.format(feed=feed, raw=RAW), text=True, check=True)


def load_with_dlt(url: str, feed: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", DLT_DATA_DIR=home)
        os.environ["DESTINATION__REPLACE_STRATEGY"] = "staging-optimized"
        import dlt
        import pyarrow

        def batches() -> Iterator[Any]:
            with open(feed, "rb") as file:
                while lines := file.readlines(16 << 20):
                    rows = [dlt.common.json.loadb(line) for line in lines]
                    columns = {
                        "id": [row["id"] for row in rows],
                        "price": [row["price"] for row in rows],
                        "city": [row["address"]["city"] for row in rows],
                        "object": [line.decode().rstrip() for line in lines],
                    }
                    yield pyarrow.table(columns)

        hints: Any = {"object": {"data_type": "json"}}
        table = dlt.resource(batches(), name="listings", write_disposition="replace", columns=hints)
        target = dlt.destinations.postgres(url.replace("postgres://site@", "postgresql://site:x@"))
        dlt.pipeline("sync", destination=target, dataset_name="by_dlt").run(
            table, loader_file_format="csv"
        )


if __name__ == "__main__":
    peer, url, feed = sys.argv[1:]
    {"script": load_with_script, "dlt": load_with_dlt}[peer](url, feed)
