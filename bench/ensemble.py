"""Write an ensemble of daily weather, cut by member and by time over three sites' folders."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import netCDF4
import numpy as np

FIRST_YEAR, YEARS, DAYS = 1976, 40, 365
SITES = ("oxford", "leeds", "exeter")
# Each variable's units, and the years in one of its files. The winds are cut differently on purpose.
VARIABLES = {"tas": ("K", 5), "ua": ("m s-1", 5), "va": ("m s-1", 4)}


def write(folder: Path, name: str, member: int, year: int, grid: tuple[int, int], seed: int) -> None:
    units, years = VARIABLES[name]
    rng = np.random.default_rng([seed, list(VARIABLES).index(name), member, year])
    days = np.arange(year * DAYS, (year + years) * DAYS) + 0.5
    lat, lon = (np.arange(grid[0]) + 0.5) * 180 / grid[0] - 90, np.arange(grid[1]) * 360 / grid[1]
    t, y, x = days[:, None, None] / DAYS, np.radians(lat)[:, None], np.radians(lon)
    values = 2 * rng.standard_normal((len(days), *grid), np.float32)
    for wave in (1, 2, 3):
        values += 6 / wave * rng.standard_normal((len(days), 1, 1)) * np.cos(y) * np.sin(wave * x + y)
    if name == "tas":
        values += 255 + 45 * np.cos(y) - 15 * np.sin(y) * np.cos(2 * np.pi * t) + t * (0.02 + 0.01 * np.cos(x))

    site = SITES[(member + 2 * year // YEARS) % len(SITES)]
    path = folder / site / f"r{member + 1}" / f"{name}_{FIRST_YEAR + year}.nc"
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w") as dataset:
        axes = [
            ("time", days, f"days since {FIRST_YEAR}-01-01"),
            ("lat", lat, "degrees_north"),
            ("lon", lon, "degrees_east"),
        ]
        for axis, labels, axis_units in axes:
            dataset.createDimension(axis, len(labels))
            dataset.createVariable(axis, "f8", (axis,)).units = axis_units
            dataset[axis][:] = labels
        dataset["time"].calendar = "noleap"
        dims, chunk = ("time", "lat", "lon"), (73, *grid)
        dataset.createVariable(name, "f4", dims, zlib=True, complevel=1, chunksizes=chunk).units = units
        dataset[name][:] = values


def make(folder: Path, members: int, grid: tuple[int, int], seed: int) -> None:
    with ProcessPoolExecutor() as pool:
        jobs = [
            pool.submit(write, folder, name, member, year, grid, seed)
            for name, (_, years) in VARIABLES.items()
            for member in range(members)
            for year in range(0, YEARS, years)
        ]
        for job in jobs:
            job.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--members", type=int, default=3)
    parser.add_argument("--grid", type=int, nargs=2, default=(24, 48))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    make(args.folder, args.members, tuple(args.grid), args.seed)
