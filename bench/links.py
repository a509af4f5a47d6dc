"""Count round trips and bytes over four sites 50 ms apart, beside Dask on the same links; and time bulk transfer."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from compare import TALL, TAS, isolate, median_seconds, peer_script, publish, serve
from figures import Figure, report
from ocean import Ocean, ocean

ROUND_TRIP = 0.05
SITES = 4
ROUNDS = 20
PARTIAL_BYTES = 96 * 144 * 8
PAIR = "workflow pair(here: distributed, there: distributed) {\n"
PAIR += "return (total: tree a, b in map x, y in here, there { sum(x) + sum(y) } { a + b }) }"


@dataclass(frozen=True)
class System:
    name: str
    mean: Callable[[], object]
    """Of `tas`, at the user's site."""
    kmeans: Callable[[int], object]


@contextmanager
def dunlin(sea: Ocean, data: Path, scratch: Path) -> Iterator[System]:
    with ExitStack() as stack:
        sites = [
            stack.enter_context(serve(scratch / f"site{number}", host.address, host.prefix))
            for number, host in enumerate(sea.hosts)
        ]
        for site in sites[1:]:
            site.dunlin("join", sites[0].dunlin("invite"))
        publish(sites, "tas", [data / site.home.name / TAS for site in sites])
        publish(sites, "tall", [data / site.home.name / TALL for site in sites])

        def run(*arguments: str) -> object:
            return sites[-1].dunlin("run", *arguments, "--out", scratch, "--format", "npy")

        settings = ("data=site0/tall", "k=8", "tolerance=0", "start=first")
        yield System("Dunlin", lambda: run("mean", "data=site0/tas"), lambda n: run("kmeans", *settings, f"rounds={n}"))
        for workload, output in [("mean", "mean"), ("kmeans", "centres")]:
            peer_script("reference.py", data, "--check", workload, scratch / f"{output}.npy")


@contextmanager
def dask(sea: Ocean, data: Path, scratch: Path) -> Iterator[System]:
    """The scheduler is at the user's site. Each site's worker reads and adds up its own files."""
    distributed, kernels, layout = map(import_module, ["distributed", "kernels", "layout"])
    delayed, annotate = import_module("dask").delayed, import_module("dask").annotate
    scheduler = f"tcp://{sea.hosts[-1].address}:8786"
    with ExitStack() as stack:
        roles = [(sea.hosts[-1], ["scheduler", "--port", "8786"])]
        for number, host in enumerate(sea.hosts):
            roles.append((host, ["worker", scheduler, "--nthreads", "1", "--no-nanny", "--name", f"site{number}"]))
        for host, role in roles:
            options = ["--host", host.address, "--no-dashboard", "--dashboard-address", f"{host.address}:0"]
            command = [*host.prefix, sys.executable, "-B", "-m", "dask", *role, *options]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
        client = stack.enter_context(distributed.Client(scheduler))
        client.wait_for_workers(SITES, timeout=60)

        def at_sites(dataset: str, task: Callable[[str], Any]) -> Any:
            partials = []
            for site in (f"site{number}" for number in range(SITES)):
                paths = [path for path in layout.pieces(data, dataset) if Path(path).parent.parent.name == site]
                with annotate(workers=[site]):
                    partials.append(delayed(kernels.add)(*map(task, paths)))
            with annotate(workers=[f"site{SITES - 1}"]):
                total = delayed(kernels.add)(*partials)
            return client.compute(total, optimize_graph=False).result()

        def mean() -> None:
            count, total = at_sites("tas", delayed(kernels.time_sum))
            np.save(scratch / "mean.npy", total / count)

        def kmeans(rounds: int) -> None:
            centres = kernels.map_npy(layout.pieces(data, "tall")[0])[: layout.CENTRES].copy()
            assign = delayed(lambda path, centres: kernels.assign(kernels.map_npy(path), centres))
            for _ in range(rounds):
                centres = kernels.move(centres, *at_sites("tall", lambda path, now=centres: assign(path, now)))  # type: ignore[misc]
            np.save(scratch / "centres.npy", centres)

        yield System("Dask", mean, kmeans)
        for workload, output in [("mean", "mean"), ("kmeans", "centres")]:
            peer_script("reference.py", data, "--check", workload, scratch / f"{output}.npy")


def wide_area(scratch: Path, runs: int) -> Iterator[Figure]:
    data = scratch / "data"
    peer_script("make_data.py", data, "--scale", "0.2")
    with ocean(SITES) as sea:

        def beyond_compute(run: Callable[[], object]) -> float:
            """In round trips. TCP is given a few runs to learn the link."""
            seconds = []
            for sea.round_trip.value in (0, ROUND_TRIP):
                seconds.append(median_seconds(run, runs, untimed=3))
            return (seconds[1] - seconds[0]) / ROUND_TRIP

        def measure(system: System, limits: list[float | None]) -> Iterator[Figure]:
            yield Figure(f"{system.name}: a reduction, round trips", beyond_compute(system.mean), limits[0])
            sent = []
            for _ in range(runs):
                before = sea.sent_bytes()
                system.mean()
                time.sleep(2 * ROUND_TRIP)
                sent.append((sea.sent_bytes() - before) / ((SITES - 1) * PARTIAL_BYTES))
            yield Figure(f"{system.name}: its bytes on the links ÷ partial results", statistics.median(sent), limits[1])
            few, many = beyond_compute(lambda: system.kmeans(2)), beyond_compute(lambda: system.kmeans(ROUNDS))
            yield Figure(f"{system.name}: a round of k-means, round trips", (many - few) / (ROUNDS - 2), limits[2])

        with dunlin(sea, data, scratch) as system:
            yield from measure(system, [4, 1.1, 1.2])
        with dask(sea, data, scratch) as system:
            yield from measure(system, [None] * 3)


def bulk(scratch: Path, runs: int) -> Iterator[Figure]:
    """Pairing two data sets moves one of them whole."""
    pieces, piece = 48, np.random.default_rng(0).integers(0, 100, (2000, 1000)).astype(float)
    (scratch / "pair.flow").write_text(PAIR)
    with serve(scratch / "here") as here, serve(scratch / "there") as there:
        there.dunlin("join", here.dunlin("invite"))
        for number in range(pieces):
            np.save(scratch / f"bulk{number}.npy", piece + number)
        for site in (here, there):
            publish([site], site.home.name, [scratch / "bulk*.npy"])
        total = 2 * sum((piece + number).sum() for number in range(pieces))

        def move() -> None:
            run = json.loads(here.dunlin("run", scratch / "pair.flow", "here=here", "there=there", "--json"))
            if run["outputs"]["total"]["value"] != total or run["stats"]["bytes_between_sites"] < pieces * piece.nbytes:
                raise SystemExit(f"a wrong sum, or the data did not move: {run}")

        seconds = median_seconds(move, runs)
        yield Figure("Bulk transfer on loopback, seconds for each GB", seconds / (pieces * piece.nbytes / 1e9), 1 / 0.8)


def main() -> None:
    parts = {"wide": wide_area, "bulk": bulk}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    isolate()
    with tempfile.TemporaryDirectory() as scratch:
        report(chain.from_iterable(parts[part](Path(scratch), args.runs) for part in args.parts))


if __name__ == "__main__":
    main()
