"""Time what should feel instant: starting, small runs, and the other commands and HTTP requests."""

import argparse
import json
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from compare import DUNLIN, median_seconds, output_of, publish, serve
from figures import Figure, report
from scale import small_files


def figures(scratch: Path, files: int, history: int, runs: int) -> Iterator[Figure]:
    def milliseconds(run: Callable[[], object]) -> float:
        return 1000 * median_seconds(run, runs, pause=0.02)

    content, names, is_small = small_files(scratch, "NETCDF4"), ["north", "east", "south"], files < 100
    for day in range(files):
        (folder := scratch / "data" / names[day * 3 // files]).mkdir(parents=True, exist_ok=True)
        (folder / f"day{day}.nc").write_bytes(content(day))
    glob, out = f"{scratch}/data/*/*.nc#tas", scratch / "out"
    local = milliseconds(lambda: output_of(DUNLIN, "run", "mean", f"data={glob}", "--out", out))
    yield Figure(f"{files:,} files: `run` on local files, ms", local, 20 if is_small else None)
    yield Figure(f"{files:,} files: `inspect`, ms", milliseconds(lambda: output_of(DUNLIN, "inspect", glob)))
    with ExitStack() as stack:
        sites = [stack.enter_context(serve(scratch / name)) for name in names[:2]]
        with serve(scratch / names[2]) as last:
            for site in (sites[1], last):
                site.dunlin("join", sites[0].dunlin("invite"))
            publish([*sites, last], "tas", [scratch / "data" / name / "*.nc#tas" for name in names])
            request = {"workflow": "mean", "arguments": {"data": "tas"}}
            for _ in range(history):
                last.http(f"/api/runs/{uuid.uuid4()}?wait=60", request)
        began = time.perf_counter()
        site = stack.enter_context(serve(last.home))
        yield Figure(f"{files:,} files: `serve` is ready, ms", 1000 * (time.perf_counter() - began), 100)
        run = json.loads(site.dunlin("run", "mean", "data=tas", "--json"))
        across = milliseconds(lambda: site.dunlin("run", "mean", "data=tas", "--out", out))
        yield Figure(f"{files:,} files: `run` across three sites, ms", across, 30 if is_small else None)
        over_http = milliseconds(lambda: site.http(f"/api/runs/{uuid.uuid4()}?wait=60", request))
        yield Figure(f"{files:,} files: the same over HTTP, ms", over_http)
        uri = run["outputs"]["mean"]["uri"]
        for command, path in [
            ("plan mean data=tas", None),
            ("check mean data=tas", None),
            ("datasets", "/api/datasets"),
            ("datasets tas", "/api/dataset?name=tas"),
            ("runs", "/api/runs"),
            (f"status {run['run']}", f"/api/runs/{run['run']}"),
            (f"get {uri} --out {out}/mean.nc", f"/api/value?uri={uri}&format=nc"),
            ("functions", "/api/functions"),
            ("workflows", "/api/workflows"),
            ("peers", "/api/peers"),
            ("doctor", "/api/doctor"),
            ("audit", "/api/audit"),
        ]:
            what = f"{files:,} files: `{command if command == 'datasets tas' else command.split()[0]}`"
            yield Figure(f"{what}, ms", milliseconds(partial(site.dunlin, *command.split())))
            if path:
                yield Figure(f"{what} over HTTP, ms", milliseconds(partial(site.http, path)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=6)
    parser.add_argument("--history", type=int, default=0, help="runs that are made beforehand")
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        report(figures(Path(scratch), args.files, args.history, args.runs))


if __name__ == "__main__":
    main()
