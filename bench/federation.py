"""Time a merge, a block and a hundred real servers, and weigh those when idle. Needs root, for a network namespace."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from compare import Site, output_of, serve

PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    target: float


def report(figures: Iterator[Figure]) -> None:
    missed = []
    print("| What | Measured | Limit |\n| --- | --- | --- |")
    for figure in figures:
        print(f"| {figure.what} | {figure.value:.2f} | {figure.target} |", flush=True)
        if figure.value > figure.target:
            missed.append(f"over the limit: {figure.what}")
    if missed:
        raise SystemExit("\n".join(missed))


def seconds_until(holds: Callable[[], bool], began: float) -> float:
    while not holds():
        if time.perf_counter() - began > PATIENCE_SECONDS:
            return float("inf")
        time.sleep(0.01)
    return time.perf_counter() - began


def alive(site: Site) -> set[str]:
    return {peer["url"] for peer in json.loads(site.http("/api/peers")) if peer["alive"]}


def is_whole(sites: list[Site]) -> bool:
    return all(alive(site) == {other.url for other in sites} for site in sites)


def form_group(sites: list[Site]) -> None:
    for number, site in enumerate(sites[1:]):
        site.dunlin("join", sites[number // 2].dunlin("invite"))


def merge(scratch: Path) -> Iterator[Figure]:
    with ExitStack() as stack:
        north, south = ([stack.enter_context(serve(scratch / f"{side}{n}")) for n in range(7)] for side in "ns")
        with serve(scratch / "n7") as near, serve(scratch / "s7") as far:
            form_group([*north, near])
            form_group([*south, far])
            ticket, began = far.dunlin("invite"), time.perf_counter()
            near.dunlin("join", ticket, "--yes")
            sites = [*north, *south, near, far]
            yield Figure("8 and 8 merge, seconds", seconds_until(lambda: is_whole(sites), began), 1)
            began = time.perf_counter()
        noticed = seconds_until(lambda: all(len(alive(site)) == 14 for site in north + south), began)
        yield Figure("All see both bridges down, seconds", noticed, 3)
        began = time.perf_counter()
        for bridge in (near, far):
            stack.enter_context(serve(bridge.home))
        yield Figure("Whole after they restart, seconds", seconds_until(lambda: is_whole(sites), began), 5)
        began = time.perf_counter()
        north[0].dunlin("block", south[0].home.name)
        shut_out = seconds_until(lambda: north[0].url not in alive(south[0]), began)
        yield Figure("A blocked server finds itself out, seconds", shut_out, 2)


def cpu_seconds(site: Site) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{site.pid}/task").glob("*/schedstat")) / 1e9


def loopback_bytes() -> int:
    return int(Path("/proc/self/net/dev").read_text().split("lo:")[1].split()[0])


def crowd(scratch: Path, servers: int, idle_seconds: float) -> Iterator[Figure]:
    with ExitStack() as stack:
        sites = [stack.enter_context(serve(scratch / f"site{number}")) for number in range(servers)]
        form_group(sites[:-1])
        ticket, began = sites[0].dunlin("invite"), time.perf_counter()
        sites[-1].dunlin("join", ticket)
        agreed = seconds_until(lambda: is_whole(sites), began)
        yield Figure(f"{servers} agree after the last join begins, seconds", agreed, 5)

        time.sleep(12)  # Until the joins' links have closed and their threads have ended.
        cpu_before, bytes_before = [cpu_seconds(site) for site in sites], loopback_bytes()
        for site in sites:
            site.forget_peak()
        time.sleep(idle_seconds)
        busiest = max(cpu_seconds(site) - before for site, before in zip(sites, cpu_before, strict=True))
        sent = (loopback_bytes() - bytes_before) / servers
        yield Figure("Idle: the largest server, MB", max(site.peak_bytes() for site in sites) / 1e6, 30)
        yield Figure("Idle: the busiest server, % of a core", 100 * busiest / idle_seconds, 0.5)
        yield Figure("Idle: sent by the average server, headers included, kB/s", sent / idle_seconds / 1e3, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=100)
    parser.add_argument("--idle-seconds", type=float, default=60)
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.in_namespace:
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-B", *sys.argv, "--in-namespace"])
    output_of("ip", "link", "set", "lo", "up")

    with tempfile.TemporaryDirectory() as scratch:
        report(chain(merge(Path(scratch)), crowd(Path(scratch), args.servers, args.idle_seconds)))


if __name__ == "__main__":
    main()
