"""Time a whole `dunlin run mean` on each format beside the usual Python reader, which only reads, on the same cores."""

import argparse
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import eccodes  # type: ignore[import-untyped]
import netCDF4
import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.csv  # type: ignore[import-untyped]
import pyarrow.parquet  # type: ignore[import-untyped]
import zarr
from compare import DUNLIN, median_seconds, output_of, print_header, print_row
from numpy.typing import NDArray

Array = NDArray[Any]
GRID = (181, 360)
COLUMNS = ("tas", "b", "c", "d")


def fields(rng: np.random.Generator, steps: int) -> Array:
    y, x = np.meshgrid(np.linspace(-1.5, 1.5, GRID[0]), np.linspace(0, 6.3, GRID[1]), indexing="ij")
    waves = np.stack([np.cos(y) * np.sin(k * x + k * y) for k in range(1, 9)])
    weather = np.tensordot(rng.normal(0, 3, (steps, 8)), waves, 1) + rng.normal(0, 0.3, (steps, *GRID))
    return np.asarray(255 + 45 * np.cos(y) + weather, np.float32)


def write_netcdf(path: Path, values: Array, first: int, form: Any, compression: Any = None) -> None:
    with netCDF4.Dataset(path, "w", format=form) as dataset:
        for name, length in zip(("time", "lat", "lon"), values.shape, strict=True):
            dataset.createDimension(name, length)
            dataset.createVariable(name, "f8", (name,))[:] = np.arange(length) + (first if name == "time" else 0)
        dataset["time"].units = "days since 2000-01-01"
        chunk = (1, *GRID) if compression else None
        dims = ("time", "lat", "lon")
        dataset.createVariable("tas", "f4", dims, compression=compression, complevel=1, chunksizes=chunk)[:] = values


def write_grib(path: Path, values: Array, first: int, edition: int, packing: str) -> None:
    grid = {
        "Ni": GRID[1],
        "Nj": GRID[0],
        "latitudeOfFirstGridPointInDegrees": 90,
        "latitudeOfLastGridPointInDegrees": -90,
        "longitudeOfFirstGridPointInDegrees": 0,
        "longitudeOfLastGridPointInDegrees": 359,
        "iDirectionIncrementInDegrees": 1,
        "jDirectionIncrementInDegrees": 1,
    }
    with path.open("wb") as file:
        for day, field in enumerate(values, first):
            date = int(str(np.datetime64("2000-01-01") + day).replace("-", ""))
            message = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
            eccodes.codes_set_key_vals(message, grid | {"dataDate": date, "bitsPerValue": 16})
            eccodes.codes_set_values(message, field.ravel().astype("f8"))
            eccodes.codes_set(message, "packingType", packing)
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)


def write_zarr(path: Path, values: Array, first: int, version: Any) -> None:
    group = zarr.open_group(path, mode="w", zarr_format=version)
    codec: Any = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1} if version == 2 else "auto"
    days = np.arange(first, first + len(values))
    for name, array, dims in [("tas", values, ["time", "lat", "lon"]), ("time", days, ["time"])]:
        names = {"dimension_names": dims} if version == 3 else {"attributes": {"_ARRAY_DIMENSIONS": dims}}
        chunks = (min(4, len(array)), *GRID) if name == "tas" else array.shape
        options: dict[str, Any] = {"chunks": chunks, "compressors": codec, "fill_value": None, **names}
        group.create_array(name, data=array, **options)


def write_table(path: Path, values: Array, first: int, quoting: str = "needed") -> None:
    table = pa.table(list(values.astype("f8").round(3).reshape(len(COLUMNS), -1)), names=COLUMNS)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    else:
        with pa.output_stream(path) as stream:
            pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(quoting_style=quoting))


def read_netcdf(path: Path) -> list[Array]:
    with netCDF4.Dataset(path) as dataset:
        return [dataset["tas"][:]]


def read_grib(path: Path) -> list[Array]:
    read = []
    with path.open("rb") as file:
        while message := eccodes.codes_grib_new_from_file(file):
            read.append(eccodes.codes_get_values(message).reshape(1, *GRID))
            eccodes.codes_release(message)
    return read


def read_zarr(path: Path) -> list[Array]:
    return [np.asarray(zarr.open_array(path / "tas", mode="r")[:])]


def read_table(path: Path, columns: tuple[str, ...]) -> list[Array]:
    if path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path, columns=list(columns))
    else:
        table = pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(include_columns=columns))
    return [chunk.to_numpy() for column in columns for chunk in table[column].chunks]


def write_npy(path: Path, values: Array, first: int) -> None:
    np.save(path, values)


def read_npy(path: Path) -> list[Array]:
    return [np.load(path)]


@dataclass(frozen=True)
class Format:
    suffix: str
    write: Callable[[Path, Array, int], None]
    read: Callable[[Path], list[Array]]
    reader: str
    steps: int = 96
    """In each file."""
    target: float = 1
    columns: tuple[str, ...] = ()
    """Those that are read, of a table."""


def grib(edition: int, packing: str, steps: int) -> Format:
    return Format("grib", partial(write_grib, edition=edition, packing=packing), read_grib, "ecCodes", steps)


def netcdf4(compression: str) -> Format:
    write = partial(write_netcdf, form="NETCDF4", compression=compression)
    return Format("nc", write, read_netcdf, "netCDF4", target=2)


def table(suffix: str, steps: int, columns: tuple[str, ...] = COLUMNS[:1], quoting: str = "needed") -> Format:
    write, read = partial(write_table, quoting=quoting), partial(read_table, columns=columns)
    return Format(suffix, write, read, "pyarrow", steps, columns=columns)


FORMATS = {
    "netcdf3": Format("nc", partial(write_netcdf, form="NETCDF3_64BIT_OFFSET"), read_netcdf, "netCDF4"),
    "netcdf4_deflate": netcdf4("zlib"),
    "netcdf4_zstd": netcdf4("zstd"),
    "grib1": grib(1, "grid_simple", 96),
    "grib2_simple": grib(2, "grid_simple", 96),
    "grib2_complex": grib(2, "grid_complex_spatial_differencing", 32),
    "grib2_ccsds": grib(2, "grid_ccsds", 48),
    "grib2_png": grib(2, "grid_png", 32),
    "grib2_jpeg": grib(2, "grid_jpeg", 8),
    "zarr2_blosc": Format("zarr", partial(write_zarr, version=2), read_zarr, "zarr"),
    "zarr3_zstd": Format("zarr", partial(write_zarr, version=3), read_zarr, "zarr"),
    "csv": table("csv", 48),
    "csv_all_columns": table("csv", 48, COLUMNS),
    "csv_quoted": table("csv", 48, quoting="all_valid"),
    "csv_gzip": table("csv.gz", 16),
    "parquet": table("parquet", 192),
    "parquet_all_columns": table("parquet", 96, COLUMNS),
    # Loading one is a copy and no more, which nothing that also computes can match.
    "npy": Format("npy", write_npy, read_npy, "numpy", target=0),
}


def make(name: str, path: Path, number: int, seed: int) -> None:
    form = FORMATS[name]
    form.write(path, fields(np.random.default_rng([seed, number]), form.steps), number * form.steps)


def count(name: str, path: Path) -> int:
    return sum(part.size for part in FORMATS[name].read(path))


def total(name: str, path: Path) -> Array:
    return np.asarray(sum(part.sum(axis=0, dtype="f8") for part in FORMATS[name].read(path)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(FORMATS), help=", ".join(FORMATS))
    parser.add_argument("--data", type=Path, help="keep the files here, and use them again if they are there")
    parser.add_argument("--files", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()

    def seconds(run: Callable[[], object]) -> float:
        return median_seconds(run, args.runs, pause=0)

    def compare(name: str, folder: Path, out: Path) -> float:
        form = FORMATS[name]
        paths = [folder / f"{number}.{form.suffix}" for number in range(args.files)]
        if not folder.exists():
            folder.mkdir(parents=True)
            list(pool.map(partial(make, name, seed=args.seed), paths, range(args.files)))
        columns = "#" + ",".join(form.columns) if form.columns else ""
        command: list[str | Path] = [DUNLIN, "run", "mean", f"data={folder}/*{columns}"]
        os.sync()
        ours = seconds(lambda: output_of(*command, "--out", out, "--format", "npy"))

        def best(work: Callable[[Path], object]) -> float:
            """The reader gets a started process for each core, or its own threads if those do better."""
            return min(seconds(lambda: list(pool.map(work, paths))), seconds(lambda: list(map(work, paths))))

        reading, summing = best(partial(count, name)), best(partial(total, name))
        parts = [part for path in paths for part in form.read(path)]
        expected = sum(part.sum(axis=0, dtype="f8") for part in parts) / sum(len(part) for part in parts)
        if form.columns:
            by_column = ([part for path in paths for part in read_table(path, (column,))] for column in form.columns)
            expected = np.array([np.concatenate(column).mean() for column in by_column])
        answer = float(output_of(*command).split()[2]) if len(form.columns) == 1 else np.load(out / "mean.npy")
        np.testing.assert_allclose(answer, expected, rtol=1e-9)
        values, ratio = sum(part.size for part in parts) / 1e6, reading / ours
        print_row(
            f"`{name}`", f"{values:.0f}", f"{ours:.3f}", form.reader, f"{reading:.3f}", f"{ratio:.1f}", f"{summing:.3f}"
        )
        return ratio

    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        print_header("Format", "Million values", "Dunlin, s", "Reader", "Reading, s", "Ratio", "Reading and summing, s")
        data = args.data or Path(scratch)
        ratios = {name: compare(name, data / name, Path(scratch) / "out") for name in args.formats}
    if missed := [name for name, ratio in ratios.items() if ratio < FORMATS[name].target]:
        raise SystemExit(f"below their targets: {', '.join(missed)}")


if __name__ == "__main__":
    main()
