"""Time Dunlin on four real servers beside Dask, Ray, CDO and a numpy pool, checking every answer."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT.parent / "shared" / "bench"
DUNLIN = ROOT / "target" / "release" / "dunlin"
PEER_NAMES = {"dask": "Dask", "ray": "Ray", "cdo": "CDO", "numpy": "numpy pool"}
ALL_ROLES = "coordinator,store,processor"
WAYS = ("command", "HTTP", "local files")


def scaled_patterns(patterns: NDArray[Any], pcs: NDArray[Any], fraction: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(patterns * np.linalg.norm(pcs, axis=0)[:, None, None])


@dataclass(frozen=True)
class Workload:
    workflow: str
    files: str
    """Below each site's folder."""
    outputs: tuple[str, ...]
    target: float | None
    """How many times faster than the fastest of Dask, Ray and CDO Dunlin has to be."""
    arguments: dict[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()
    answer: Callable[..., NDArray[Any]] = np.asarray
    """From the outputs, in the form that the reference has."""
    peers_call_it: str | None = None
    has_cdo: bool = False


TAS, TALL, EOF = "tas/*.nc#tas", "tall/*.npy", ("patterns", "pcs", "fraction")
WORKLOADS = {
    "mean": Workload("mean", TAS, ("mean",), 2.5, has_cdo=True),
    "std": Workload("std", TAS, ("std",), 2.5, has_cdo=True),
    "climatology": Workload("climatology", TAS, ("climatology",), 2.5, has_cdo=True),
    # This tolerance gives the accuracy of the peers' two passes, or better.
    "eof": Workload("eof", TAS, EOF, 2.5, {"weights": "none", "tolerance": "1e-2"}, answer=scaled_patterns),
    "eof_default": Workload("eof", TAS, EOF, None, {"weights": "none"}, answer=scaled_patterns, peers_call_it="eof"),
    "ensemble": Workload("mean", "members/member_{member}.nc#tas", ("mean",), 5, {"over": "member"}, has_cdo=True),
    "lstsq_qr": Workload("lstsq", TALL, ("coefficients",), 2, {"intercept": "false"}),
    "svd_qr": Workload("svd", TALL, ("values",), 2),
    "kmeans": Workload("kmeans", TALL, ("centres",), 4, {"k": "8", "rounds": "20", "tolerance": "0", "start": "first"}),
    "distinct": Workload("distinct", "stations/*.csv#station", ("count",), 2, options=("--as", "set")),
    "overhead": Workload(str(ROOT / "bench" / "overhead.flow"), "tiny/*.npy", ("overhead",), 50),
}


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def peer_script(name: str, *args: str | Path) -> str:
    return output_of(sys.executable, "-B", PEERS / name, *args)


@dataclass(frozen=True)
class Site:
    home: Path
    url: str
    pid: int
    prefix: Sequence[str]
    """Puts a command on its host."""

    def dunlin(self, *args: str | Path) -> str:
        return output_of(*self.prefix, DUNLIN, "--home", self.home, *args)

    def http(self, path: str, body: object = None) -> bytes:
        headers = {"Authorization": f"Bearer {(self.home / 'token').read_text()}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method="PUT" if data else "GET")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return bytes(response.read())

    def forget_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


@contextmanager
def serve(home: Path, host: str = "127.0.0.1", prefix: Sequence[str] = (), roles: str = ALL_ROLES) -> Iterator[Site]:
    if not home.exists():
        output_of(
            *prefix, DUNLIN, "--home", home, "init", "--name", home.name, "--listen", f"{host}:0", "--roles", roles
        )
    command: list[str | Path] = [*prefix, DUNLIN, "--home", home, "serve", "--until-stdin-closes"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout
        yield Site(home, server.stdout.readline().split()[1], server.pid, prefix)


def publish(sites: Sequence[Site], name: str, globs: Sequence[Path], *options: str) -> None:
    """The first site owns the data set."""
    for site, files in zip(sites, globs, strict=True):
        rules = ["--allow", "federation", *(["--contributors", "federation"] if site is sites[0] else [])]
        site.dunlin("publish", f"{sites[0].home.name}/{name}", files, *options, *rules)


def median_seconds(run: Callable[[], object], runs: int, untimed: int = 1, pause: float = 0.3) -> float:
    seconds = []
    for _ in range(untimed + runs):
        time.sleep(pause)
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[untimed:])


def isolate() -> None:
    """Starts this script again, in a network namespace of its own and with the peers' settings."""
    sys.path.append(str(PEERS))
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    import_module("isolate").enter()


def read_output(report: Any, name: str, folder: Path) -> NDArray[Any]:
    """A lone number is in the run's report, and has no file."""
    if not (path := folder / f"{name}.nc").exists():
        return np.array(report["outputs"][name]["value"])
    with netCDF4.Dataset(path) as written:
        return np.asarray(written[name][:])


def time_dunlin(name: str, data: Path, scratch: Path, runs: int) -> tuple[dict[str, float], int, float]:
    """Median seconds in each way, from the command to the written files; the servers' peak memory; the worst error."""
    workload, out, errors = WORKLOADS[name], scratch / name / "out", []

    def timed(run: Callable[[], str | bytes]) -> float:
        seconds = []
        # As for the peers, an untimed run warms the page cache.
        for _ in range(runs + 1):
            out.mkdir()
            time.sleep(0.3)
            began = time.perf_counter()
            report = run()
            seconds.append(time.perf_counter() - began)
            outputs = [read_output(json.loads(report), output, out) for output in workload.outputs]
            np.save(scratch / "answer.npy", workload.answer(*outputs))
            verdict = peer_script(
                "reference.py", data, "--check", workload.peers_call_it or name, scratch / "answer.npy"
            )
            errors.append(float(verdict.split()[-1]))
            shutil.rmtree(out)
        return statistics.median(seconds[1:])

    with ExitStack() as stack:
        folders = sorted(data.glob("site*"))
        sites = [stack.enter_context(serve(scratch / name / folder.name)) for folder in folders]
        for site in sites[1:]:
            site.dunlin("join", sites[0].dunlin("invite"))
        publish(sites, "data", [folder / workload.files for folder in folders], *workload.options)
        for site in sites:
            site.forget_peak()

        # The last site has the least data, so it is not the lead, and the answer has to be fetched.
        def over_http() -> bytes:
            text = Path(workload.workflow).read_text() if workload.workflow.endswith(".flow") else None
            arguments = {"data": "site0/data", **workload.arguments}
            submission = {"workflow": workload.workflow, "text": text, "arguments": arguments}
            report = sites[-1].http(f"/api/runs/{uuid.uuid4()}?wait=60", submission)
            for output, result in json.loads(report)["outputs"].items():
                if not isinstance(result.get("value"), int | float):
                    value = sites[-1].http(
                        "/api/value?" + urllib.parse.urlencode({"uri": result["uri"], "format": "nc"})
                    )
                    (out / f"{output}.nc").write_bytes(value)
            return report

        def from_shell(source: str, *options: str) -> Callable[[], str]:
            arguments = [f"{key}={value}" for key, value in {"data": source, **workload.arguments}.items()]
            return lambda: sites[-1].dunlin("run", workload.workflow, *arguments, *options, "--json", "--out", out)

        ways: list[Callable[[], str | bytes]] = [
            from_shell("site0/data"),
            over_http,
            from_shell(f"{data}/site*/{workload.files}", *workload.options),
        ]
        seconds = {way: timed(run) for way, run in zip(WAYS, ways, strict=True)}
        return seconds, sum(site.peak_bytes() for site in sites), max(errors)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--data", type=Path, help="keep the data here, and use it again if it is there")
    parser.add_argument("--scale", default="1")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peers", nargs="*", choices=PEER_NAMES, default=list(PEER_NAMES))
    args = parser.parse_args()

    @cache
    def time_peer(peer: str, name: str) -> Any:
        options = ["--workload", name, "--runs", str(args.runs), "--json"]
        return json.loads(peer_script("peers.py", data, "--peer", peer, *options))

    missed = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        data = (args.data or scratch / "data").resolve()
        if not data.exists():
            peer_script("make_data.py", data, "--scale", args.scale, "--seed", args.seed)
        theirs = [f"{PEER_NAMES[peer]}, s (MB)" for peer in args.peers]
        print_header("Workload", "Dunlin, s (MB)", "HTTP", "Local files", "Error", *theirs, "Ratio", "Target")
        for name in args.workloads:
            workload = WORKLOADS[name]
            able = [peer for peer in args.peers if peer != "cdo" or workload.has_cdo]
            peers = {peer: time_peer(peer, workload.peers_call_it or name) for peer in able}
            seconds, peak, error = time_dunlin(name, data, scratch, args.runs)
            took = seconds["command"]
            ratio = min((peers[peer]["median_s"] for peer in peers if peer != "numpy"), default=float("nan")) / took
            cells = {peer: f"{row['median_s']:.3f} ({row['peak_rss_mb']})" for peer, row in peers.items()}
            ours = [f"{took:.3f} ({peak / 1e6:.0f})", *(f"{seconds[way]:.3f}" for way in WAYS[1:]), f"{error:.0e}"]
            theirs = [cells.get(peer, "") for peer in args.peers]
            print_row(f"`{name}`", *ours, *theirs, f"{ratio:.1f}", str(workload.target or ""))
            if workload.target and ratio < workload.target:
                missed.append(f"{name} is not {workload.target} times faster than Dask, Ray and CDO")
            if workload.target and "numpy" in peers and peers["numpy"]["median_s"] < took:
                missed.append(f"{name} is slower than the numpy pool")
    if missed:
        raise SystemExit("\n".join(missed))


if __name__ == "__main__":
    main()
