"""Time a merge, a block and a hundred real servers, weigh those when idle, and reduce over them."""

import argparse
import json
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
from compare import Site, isolate, median_seconds, output_of, publish, serve
from figures import Figure, report, seconds_until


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
        yield from reduction(scratch, sites)


def reduction(scratch: Path, sites: list[Site]) -> Iterator[Figure]:
    piece = np.random.default_rng(0).integers(0, 100, (10, 96, 144)).astype(float)
    files = [scratch / f"piece{number}.npy" for number in range(len(sites))]
    for number, file in enumerate(files):
        np.save(file, piece + number)
    publish(sites, "cube", files)
    seconds = median_seconds(
        lambda: sites[-1].dunlin("run", "mean", "data=site0/cube", "--out", scratch, "--format", "npy"), 5
    )
    np.testing.assert_allclose(np.load(scratch / "mean.npy"), piece.mean(axis=0) + (len(sites) - 1) / 2, rtol=1e-12)
    yield Figure(f"A mean over all {len(sites)}, seconds", seconds)
    received = dict.fromkeys((site.pid for site in sites), 0)
    for sign in (-1, 1):
        for pid, count in re.findall(r"pid=(\d+),.*\n.*bytes_received:(\d+)", output_of("ss", "-tinpH")):
            received[int(pid)] += sign * int(count)
        if sign < 0:
            sites[-1].dunlin("run", "mean", "data=site0/cube")
    yield Figure(
        "The most that one server received for it ÷ a partial result", max(received.values()) / piece[0].nbytes, 10
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=100)
    parser.add_argument("--idle-seconds", type=float, default=60)
    args = parser.parse_args()
    isolate()

    with tempfile.TemporaryDirectory() as scratch:
        report(chain(merge(Path(scratch)), crowd(Path(scratch), args.servers, args.idle_seconds)))


if __name__ == "__main__":
    main()
