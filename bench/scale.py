"""Time and weigh publishing many small files, a restart, arrivals, planning, and reducing one large file."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
from compare import DUNLIN, Site, median_seconds, output_of, publish, serve
from figures import Figure, report, seconds_until

FORMATS = ("NETCDF4", "NETCDF3_CLASSIC", "npy")
GRID = (4, 8)
ARRIVALS = 5
MEGABYTES_MAX = 300
# A row of the large file: 4 MB of float32.
ROW = (1000, 1000)
# Stand for the day and the values while a file is made, to be replaced in its bytes.
DAY_MARK, VALUE_MARK = 1234567.125, 7654321.5


def create(path: Path, form: str, days: int, grid: tuple[int, int]) -> netCDF4.Dataset:
    dataset = netCDF4.Dataset(path, "w", format="NETCDF4" if form == "NETCDF4" else "NETCDF3_CLASSIC")
    axes = [
        ("time", days, "days since 1700-01-01"),
        ("lat", grid[0], "degrees_north"),
        ("lon", grid[1], "degrees_east"),
    ]
    for name, length, units in axes:
        dataset.createDimension(name, None if name == "time" else length)
        axis = dataset.createVariable(name, "f8", (name,))
        axis.setncatts({"units": units, "long_name": name})
        axis[:] = np.arange(length) if name == "time" else np.linspace(0, 80, length)
    dataset.createVariable("tas", "f4", ("time", "lat", "lon"), chunksizes=(1, *grid)).units = "K"
    return dataset


def small_files(scratch: Path, form: str) -> Callable[[int], bytes]:
    """The bytes of a day's file, in which every value is the day's number. Patching is far quicker than the library."""
    path = scratch / "model.npy"
    if form == "npy":
        np.save(path, np.full((1, *GRID), VALUE_MARK, "<f4"))
    else:
        with create(path, form, 1, GRID) as dataset:
            dataset["time"][0], dataset["tas"][0] = DAY_MARK, VALUE_MARK
    model, order = path.read_bytes(), ">" if form == "NETCDF3_CLASSIC" else "<"

    def patched(content: bytes, kind: str, mark: float, day: int) -> bytes:
        return content.replace(np.array(mark, order + kind).tobytes(), np.array(day, order + kind).tobytes())

    return lambda day: patched(patched(model, "f8", DAY_MARK, day), "f4", VALUE_MARK, day)


def written_bytes(site: Site) -> int:
    return int(Path(f"/proc/{site.pid}/io").read_text().split("\nwrite_bytes:")[1].split()[0])


def many(scratch: Path, form: str, files: int) -> Iterator[Figure]:
    folder, what = scratch / "files", f"{files:,} {form} files"
    folder.mkdir()
    content = small_files(scratch, form)

    def write(day: int) -> None:
        (folder / f"day{day}.{'npy' if form == 'npy' else 'nc'}").write_bytes(content(day))

    for day in range(files):
        write(day)
    output_of("sync")
    with serve(scratch / "far") as far:
        with serve(scratch / "near") as near:
            far.dunlin("join", near.dunlin("invite"))
            began = time.perf_counter()
            near.dunlin("publish", "tas", folder / "*", "--allow", "federation")
            yield Figure(f"{what}: publish, seconds", time.perf_counter() - began, 30)
            yield Figure(f"{what}: publish, peak MB", near.peak_bytes() / 1e6, MEGABYTES_MAX)

        def covers(days: int) -> bool:
            over = "dim_0,dim_1,dim_2" if form == "npy" else "time,lat,lon"
            run = json.loads(far.dunlin("run", "sum", "data=tas", f"over={over}", "--json"))
            pieces = run["stats"]["pieces"]
            if run["outputs"]["sum"]["value"] != GRID[0] * GRID[1] * pieces * (pieces - 1) // 2:
                raise SystemExit(f"a wrong sum: {run}")
            return bool(pieces == days)

        def arrive(day: int) -> float:
            write(day)
            return seconds_until(lambda: covers(day + 1), time.perf_counter())

        began = time.perf_counter()
        with serve(scratch / "near") as near:
            yield Figure(f"{what}: restart, seconds", time.perf_counter() - began, 1)
            seconds_until(lambda: covers(files), began)
            before = written_bytes(near)
            waits = [arrive(day) for day in range(files, files + ARRIVALS)]
            yield Figure(f"{what}: from an arrival to a run's end elsewhere, seconds", statistics.median(waits), 2)
            written = (written_bytes(near) - before) / ARRIVALS
            yield Figure(f"{what}: written for an arrival and its run, kB", written / 1e3, 200)
            yield Figure(f"{what}: arrivals and runs, peak MB", near.peak_bytes() / 1e6, MEGABYTES_MAX)


def planning(scratch: Path, form: str, files: int) -> Iterator[Figure]:
    """At a server that only coordinates, so that its memory is that of planning alone."""
    content, what = small_files(scratch, form), f"{files:,} {form} pieces at four sites"
    with ExitStack() as stack:
        desk = stack.enter_context(serve(scratch / "desk", roles="coordinator"))
        sites = [stack.enter_context(serve(scratch / f"site{number}")) for number in range(4)]
        for number, site in enumerate(sites):
            site.dunlin("join", desk.dunlin("invite"))
            (folder := scratch / f"files{number}").mkdir()
            for day in range(files * number // 4, files * (number + 1) // 4):
                (folder / f"day{day}.{'npy' if form == 'npy' else 'nc'}").write_bytes(content(day))
        output_of("sync")
        publish(sites, "tas", [scratch / f"files{number}" / "*" for number in range(4)])
        desk.forget_peak()
        plan = partial(desk.dunlin, "plan", "mean", "data=site0/tas", "--json")
        yield Figure(f"{what}: the first plan, seconds", median_seconds(plan, 1, untimed=0, pause=5), 1)
        yield Figure(f"{what}: a later plan, seconds", median_seconds(plan, 3), 1)
        yield Figure(f"{what}: planning, peak MB", desk.peak_bytes() / 1e6, 500)
        run = partial(desk.dunlin, "run", "mean", "data=site0/tas", "--out", scratch, "--format", "npy")
        yield Figure(f"{what}: a mean, seconds", median_seconds(run, 1, untimed=0))
        np.testing.assert_allclose(np.load(scratch / "mean.npy"), (files - 1) / 2, rtol=1e-12)


def peak_of(*command: str | Path) -> int:
    """A command's peak bytes. A child starts from its parent's peak, so that has to be small."""
    weigh = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    weigh += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    said = subprocess.check_output([sys.executable, "-S", "-c", weigh, *command], text=True, stderr=subprocess.DEVNULL)
    return int(said.split()[-1]) * 1024


def large(scratch: Path, form: str, gigabytes: float) -> Iterator[Figure]:
    rows, base = max(1, round(gigabytes * 250)), np.random.default_rng(0).integers(0, 100, ROW).astype("<f4")
    path, answer = scratch / ("large.npy" if form == "npy" else "large.nc"), scratch / "mean.npy"
    if form == "npy":
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, *ROW)}
            np.lib.format.write_array_header_1_0(file, header)
            for row in range(rows):
                file.write((base + row).tobytes())
    else:
        with create(path, form, rows, ROW) as dataset:
            for row in range(rows):
                dataset["tas"][row] = base + row
    peak = peak_of(DUNLIN, "run", "mean", f"data={path}", "--out", scratch, "--format", "npy")
    np.testing.assert_allclose(np.load(answer), base + (rows - 1) / 2, rtol=1e-12)
    yield Figure(f"One {gigabytes} GB {form} file: mean, peak MB", peak / 1e6, MEGABYTES_MAX)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="*", default=[100_000, 10_000])
    parser.add_argument("--gigabytes", type=float, nargs="*", default=[8, 0.8])
    parser.add_argument("--pieces", type=int, nargs="*", default=[1_000_000, 100_000], help="to plan for")
    parser.add_argument("--formats", choices=FORMATS, nargs="+", default=FORMATS)
    args = parser.parse_args()

    def figures(root: Path) -> Iterator[Figure]:
        # Each case has the folder to itself, as together they would fill a disk.
        scratch = root / "case"
        cases = [many(scratch, form, files) for files in args.files for form in args.formats]
        cases += [
            planning(scratch, form, pieces) for pieces in args.pieces for form in args.formats if form != "NETCDF4"
        ]
        large_forms = [form for form in args.formats if form != "NETCDF3_CLASSIC"]
        for case in cases + [large(scratch, form, size) for size in args.gigabytes for form in large_forms]:
            scratch.mkdir()
            yield from case
            shutil.rmtree(scratch)

    with tempfile.TemporaryDirectory() as root:
        report(figures(Path(root)))


if __name__ == "__main__":
    main()
