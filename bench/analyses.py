"""Time a climate scientist's analyses on three real servers beside xarray with Dask, checking every answer."""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from compare import ROOT, Site, isolate, median_seconds, print_header, print_row, publish, serve
from ensemble import SITES, VARIABLES, make

Data = dict[str, xr.DataArray]
SPEED_MIN = 2
# The peer keeps the files' float32, which is faster for it and good to about this.
TOLERANCE = 2e-4


def trend(data: Data) -> xr.DataArray:
    tas = data["tas"]
    years = xr.DataArray(np.arange(tas.sizes["time"]) / 365, dims="time")
    years -= years.mean()
    return xr.DataArray(xr.dot(tas, years, dim="time") / (years**2).sum())


def winters(data: Data) -> xr.DataArray:
    winter = data["tas"].isel(time=data["tas"].time.dt.season == "DJF")
    return winter.groupby((winter.time.dt.year + (winter.time.dt.month == 12)).rename("year")).mean()


def anomaly(data: Data) -> xr.DataArray:
    """Block by block: subtracting from the groups of the whole makes a task for each month, and is far slower."""
    tas = data["tas"].assign_coords(member=np.arange(data["tas"].sizes["member"]))
    normals = tas.sel(time=slice("1981", "2010")).groupby("time.month").mean().compute()

    def subtract(block: xr.DataArray) -> xr.DataArray:
        return block - normals.sel(member=block.member).values[:, block.time.dt.month.values - 1]

    normals = normals.transpose("member", "month", ...)
    return tas.map_blocks(subtract, template=tas)


def eof(data: Data) -> xr.DataArray:
    """By the cells' covariance, which is the quickest way where they are few."""
    region = data["tas"].sel(lat=slice(-30, 30), lon=slice(120, 280)).astype("f8")
    anomalies = (region - region.mean(["member", "time"])) * np.sqrt(np.cos(np.radians(region.lat)))
    members = anomalies.data.reshape(*anomalies.shape[:2], -1)
    rows: Any = np.concatenate(list(members))
    rows = rows.persist()
    values, vectors = np.linalg.eigh((rows.T @ rows).compute())
    (rows @ vectors[:, -3:]).compute()
    return xr.DataArray(values[::-1][:3] / values.sum(), dims="mode")


@dataclass(frozen=True)
class Analysis:
    command: str
    output: str
    peer: Callable[[Data], Any]
    stays: bool = False
    """Its result is as large as the data, so it is written where it is made and not fetched."""


ANALYSES = {
    "global_mean": Analysis(
        "mean data=tas over=lat,lon weights=coslat",
        "mean",
        lambda data: data["tas"].weighted(np.cos(np.radians(data["tas"].lat))).mean(["lat", "lon"]),
    ),
    "anomaly": Analysis("anomaly data=tas baseline=1981..2010 by=month", "anomaly", anomaly, stays=True),
    "trend": Analysis("trend data=tas", "slope", trend),
    "djf": Analysis("mean data=tas by=yearseason --select season=DJF", "mean", winters),
    "percentile": Analysis(
        "quantile data=tas q=0.95", "quantile", lambda data: data["tas"].chunk(time=-1, lat=6).quantile(0.95, "time")
    ),
    "hot_days": Analysis(
        "count_above data=tas threshold=30degC", "count", lambda data: (data["tas"] > 303.15).groupby("time.year").sum()
    ),
    "wind": Analysis(
        f"{ROOT}/bench/wind.flow us=ua vs=va", "speed", lambda data: np.hypot(data["ua"], data["va"]), stays=True
    ),
    "eof": Analysis(
        "eof data=tas over=member,time modes=3 weights=coslat --select lat=-30..30 --select lon=120..280",
        "fraction",
        eof,
    ),
}


def open_ensemble(folder: Path, name: str) -> xr.DataArray:
    members = sorted({path.name for path in folder.glob("*/r*")}, key=lambda member: int(member[1:]))
    files = [sorted(folder.glob(f"*/{member}/{name}_*.nc"), key=lambda path: path.name) for member in members]
    whole = xr.open_mfdataset(files, combine="nested", concat_dim=["member", "time"], chunks={"time": -1})
    return whole[name]


def time_peer(names: list[str], folder: Path, scratch: Path, runs: int) -> dict[str, tuple[float, xr.DataArray]]:
    """Seconds, and the answer; of one that stays, the greatest value over time. The files are opened beforehand."""
    from distributed import Client  # type: ignore[import-not-found,unused-ignore]

    results = {}
    with Client(threads_per_worker=1, dashboard_address=None, memory_limit=0, local_directory=scratch):
        data = {name: open_ensemble(folder, name) for name in VARIABLES}
        for name in names:
            analysis, store = ANALYSES[name], scratch / "peer.zarr"
            answers: list[Any] = []

            def run(analysis: Analysis = ANALYSES[name], store: Path = store, answers: list[Any] = answers) -> None:
                result = analysis.peer(data).rename("x")
                if analysis.stays:
                    even = result.chunk(time=1825).reset_coords(drop=True).drop_encoding()
                    even.to_zarr(store, mode="w", encoding={"x": {"compressors": None}}, consolidated=False)
                else:
                    answers.append(result.compute())

            seconds = median_seconds(run, runs)
            answer = xr.open_zarr(store, consolidated=False).x.max("time").compute() if analysis.stays else answers[-1]
            results[name] = seconds, answer
            print(f"xarray with Dask: {name} takes {seconds:.2f} s", file=sys.stderr, flush=True)
    return results


def time_dunlin(analysis: Analysis, sites: list[Site], scratch: Path, runs: int) -> tuple[float, int, xr.DataArray]:
    """Seconds from the command to the written file, the servers' peak memory, and the answer."""
    out, reports = scratch / "out", []
    command = ["run", *analysis.command.split(), "--json", *([] if analysis.stays else ["--out", str(out)])]
    time.sleep(6)  # Servers give freed memory back every 5 s.
    for site in sites:
        site.forget_peak()
    seconds = median_seconds(lambda: reports.append(sites[0].dunlin(*command)), runs)
    peak, output = sum(site.peak_bytes() for site in sites), analysis.output
    if analysis.stays:
        sites[0].dunlin("run", "max", f"data={json.loads(reports[-1])['outputs'][output]['uri']}", "--out", out)
        output = "max"
    for site in sites:
        for kept in (site.home / "outputs").glob("*"):
            kept.unlink()
    return seconds, peak, xr.load_dataset(out / f"{output}.nc")[output]


def check(name: str, ours: xr.DataArray, theirs: xr.DataArray) -> None:
    if name == "djf":
        ours = ours.swap_dims(yearseason="year")
    gaps = np.abs(ours.transpose(*theirs.dims).values - theirs.values)
    if not gaps.max() <= TOLERANCE * np.abs(theirs.values).max() + (name == "hot_days"):
        raise SystemExit(f"{name}: the answers differ by {gaps.max()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("analyses", nargs="*", default=list(ANALYSES), help=", ".join(ANALYSES))
    parser.add_argument("--data", type=Path, help="keep the data here, and use it again if it is there")
    parser.add_argument("--members", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave out the peer, and so the check")
    args = parser.parse_args()

    missed = []
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        scratch = Path(temporary)
        folder = (args.data or scratch / "data").resolve()
        if not folder.exists():
            make(folder, args.members, (24, 48), args.seed)
        peer = {} if args.alone else time_peer(args.analyses, folder, scratch, args.runs)
        shutil.rmtree(scratch / "peer.zarr", ignore_errors=True)
        sites = [stack.enter_context(serve(scratch / name)) for name in SITES]
        for site in sites[1:]:
            site.dunlin("join", sites[0].dunlin("invite"))
        for name in VARIABLES:
            publish(sites, name, [folder / site / "{member}" / f"{name}_*.nc" for site in SITES])
        print_header("Analysis", "Dunlin, s", "Peak MB", *([] if args.alone else ["xarray with Dask, s", "Ratio"]))
        for name in args.analyses:
            seconds, peak, answer = time_dunlin(ANALYSES[name], sites, scratch, args.runs)
            cells = [f"`{name}`", f"{seconds:.3f}", f"{peak / 1e6:.0f}"]
            if not args.alone:
                theirs, expected = peer[name]
                check(name, answer, expected)
                cells += [f"{theirs:.2f}", f"{theirs / seconds:.1f}"]
                if theirs / seconds < SPEED_MIN:
                    missed.append(f"{name} is not {SPEED_MIN} times faster")
            print_row(*cells)
    if missed:
        raise SystemExit("\n".join(missed))


if __name__ == "__main__":
    isolate()
    main()
