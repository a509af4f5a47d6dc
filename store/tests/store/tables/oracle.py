"""Prints, as JSON, what pandas and pyarrow read from tables: `oracle.py written|published FOLDER`."""

import datetime
import decimal
import json
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

EPOCH = datetime.datetime(1970, 1, 1)


def expected(column):
    kind, values = column.type, column.to_pylist()
    if pa.types.is_temporal(kind) and not pa.types.is_time(kind):
        times = column.cast(pa.timestamp("us")).to_pylist()
        return {"times": [time and (time - EPOCH).total_seconds() for time in times]}
    present = [value for value in values if value is not None]
    is_long = pa.types.is_integer(kind) and any(abs(value) >= 2**53 for value in present)
    if is_long or any(isinstance(value, str | datetime.time | uuid.UUID) for value in present):
        return {"texts": ["" if value is None else str(value) for value in values]}
    return {"numbers": [None if value is None or value != value else float(value) for value in values]}


def case(path, table=None, chosen="", options="", refusal=None):
    columns = [] if table is None else [(name, expected(table[name])) for name in table.column_names]
    pattern = path.name + chosen
    return dict(folder=str(path.parent), pattern=pattern, options=options, refusal=refusal, columns=columns)


def from_csv(path, **settings):
    frame = pd.read_csv(path, float_precision="round_trip", **settings)
    if "date" in frame:
        frame["date"] = pd.to_datetime(frame["date"])
    return pa.Table.from_pandas(frame, preserve_index=False)


def every_type(rows):
    rng = np.random.default_rng(1)

    def holed(values, kind=None):
        return pa.array(values, kind, mask=rng.random(rows) < 0.2)

    def decimals(digits, scale):
        return [decimal.Decimal(f"{value}e-{scale}") for value in rng.integers(-(10**digits), 10**digits, rows)]

    columns = {
        kind: holed(rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, rows, kind, endpoint=True))
        for kind in ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
    }
    columns |= {kind: holed(rng.normal(size=rows).astype(kind)) for kind in ["float16", "float32", "float64"]}
    quarters = rng.integers(-(10**9), 10**9, rows) * 250
    columns |= {
        "count": pa.array(np.arange(rows)),
        "flag": holed(rng.random(rows) < 0.5),
        "decimal9": holed(decimals(8, 2), pa.decimal128(9, 2)),
        "decimal18": holed(decimals(17, 5), pa.decimal128(18, 5)),
        "decimal38": holed(decimals(18, 25), pa.decimal128(38, 25)),
        "decimal60": holed(decimals(18, 3), pa.decimal256(60, 3)),
        "date": holed(rng.integers(-50_000, 50_000, rows, "int32"), pa.date32()),
        "millis": holed(quarters, pa.timestamp("ms")),
        "micros": holed(quarters * 1000, pa.timestamp("us", "UTC")),
        "nanos": holed(quarters * 10**6, pa.timestamp("ns")),
        "clock": holed(rng.integers(0, 86_400, rows, "int32") * 1000, pa.time32("ms")),
        "text": holed([f"é{value}" for value in rng.integers(0, 1000, rows)]),
        "category": holed(rng.choice(["a", "b", "c"], rows)).dictionary_encode(),
        "uuid": holed([rng.bytes(16) for _ in range(rows)], pa.binary(16)).cast(pa.uuid()),
        "nothing": pa.nulls(rows),
    }
    return pa.table(columns)


def written(folder):
    def parquet(name, table, **settings):
        pq.write_table(table, folder / f"{name}.parquet", **settings)
        return folder / f"{name}.parquet"

    table = every_type(200)
    for codec in ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]:
        yield case(parquet(codec, table, compression=codec, row_group_size=70), table)
    delta = dict(
        use_dictionary=False,
        column_encoding={
            "text": "DELTA_BYTE_ARRAY",
            "category": "DELTA_LENGTH_BYTE_ARRAY",
            "count": "DELTA_BINARY_PACKED",
            "float64": "BYTE_STREAM_SPLIT",
        },
    )
    for version in ["1.0", "2.0"]:
        yield case(parquet(f"delta{version}", table, data_page_version=version, **delta), table)
    old = dict(use_deprecated_int96_timestamps=True, store_decimal_as_integer=True, write_page_checksum=True)
    yield case(parquet("old", table, **old), table)
    yield case(parquet("empty", table.select(["count"]).slice(0, 0)), table.select(["count"]).slice(0, 0))
    yield case(parquet("bare", table, write_statistics=False), chosen="#int64,count", refusal="2^53")

    long = every_type(7000)
    path = parquet("long", long, row_group_size=6000, data_page_size=4000)
    yield case(path, long)
    kept = long.filter((pc.field("category") == "b") & (pc.field("count") >= 4500)).select(["float64", "text", "date"])
    yield case(path, kept, "#FLOAT64", "where:category=b where:count=4500.. key:text key:date")

    nested = pa.table({"list": [[1], [2, 3]], "pair": [{"a": 1, "b": 2}] * 2, "x": [1.5, 2.5]})
    yield case(parquet("nested", nested), nested.select(["x"]), "#x")
    for chosen in ["", "#list", "#x,pair"]:
        yield case(folder / "nested.parquet", chosen=chosen, refusal="holds lists, maps or structures")

    frame = table.select(["date", "float64", "text", "count"]).to_pandas().iloc[[5, 3, *range(10, 200)]]
    frame.to_parquet(folder / "indexed.parquet")
    yield case(folder / "indexed.parquet", pa.Table.from_pandas(frame, preserve_index=False))
    for name, settings in {
        "a.csv": {},
        "b.csv.gz": {},
        "c.tsv": {"sep": "\t"},
        "d.csv": {"sep": ";", "decimal": ","},
    }.items():
        frame.to_csv(folder / name, **settings)
        yield case(folder / name, from_csv(folder / name, index_col=0, **settings))

    small = table.select(["text", "category", "count", "float64", "decimal38", "nanos"]).slice(0, 40)
    for codec in ["none", "snappy", "zstd"]:
        parquet(f"small_{codec}", small, compression=codec, store_schema=False)
    parquet("small_delta", small, compression="none", store_schema=False, **delta)


def published(folder):
    for name in ["us_stations", "ghcn_milan", "nist"]:
        for path in sorted((folder / name).glob("*.csv")):
            yield case(path, from_csv(path))
    for path in (folder / "parquet_weather").glob("*.parquet"):
        yield case(path, pq.read_table(path))


if __name__ == "__main__":
    task = {"written": written, "published": published}[sys.argv[1]]
    json.dump(list(task(Path(sys.argv[2]))), sys.stdout)
