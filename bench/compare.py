"""Time Dunlin on four real servers beside Dask, Ray and a numpy pool, checking every answer."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import netCDF4
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT.parent / "shared" / "bench"
DUNLIN = ROOT / "target" / "release" / "dunlin"


@dataclass(frozen=True)
class Workload:
    workflow: str
    folder: str
    files: str
    target: float | None = None
    """How many times faster than the faster of Dask and Ray Dunlin has to be."""


WORKLOADS = {
    "mean": Workload("mean", "tas", "*.nc#tas", target=2),
    "std": Workload("std", "tas", "*.nc#tas"),
    "overhead": Workload(str(ROOT / "bench" / "overhead.flow"), "tiny", "*.npy", target=20),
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

    def dunlin(self, *args: str | Path) -> str:
        return output_of(DUNLIN, "--home", self.home, *args)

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
def serve(home: Path) -> Iterator[Site]:
    if not home.exists():
        output_of(DUNLIN, "--home", home, "init", "--name", home.name)
    command: list[str | Path] = [DUNLIN, "--home", home, "serve", "--until-stdin-closes"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout
        yield Site(home, server.stdout.readline().split()[1], server.pid)


def time_dunlin(name: str, data: Path, scratch: Path, runs: int) -> tuple[dict[str, float], int]:
    """Median seconds through each interface, from the command to the written file; and the servers' peak memory."""
    workload, answer = WORKLOADS[name], scratch / f"{name}.nc"

    def timed(run: Callable[[], object]) -> float:
        run()  # As for the peers, an untimed run warms the page cache.
        seconds = []
        for _ in range(runs):
            answer.unlink()
            time.sleep(0.3)
            began = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - began)
            with netCDF4.Dataset(answer) as written:
                np.save(scratch / "answer.npy", np.asarray(written[name][:]))
            peer_script("reference.py", data, "--check", name, scratch / "answer.npy")
        return statistics.median(seconds)

    with ExitStack() as stack:
        folders = sorted(data.glob("site*"))
        sites = [stack.enter_context(serve(scratch / name / folder.name)) for folder in folders]
        for site, folder in zip(sites, folders, strict=True):
            rules = ["--allow", "federation"]
            if site is sites[0]:
                rules += ["--contributors", "federation"]
            else:
                site.dunlin("join", sites[0].dunlin("invite"))
            site.dunlin("publish", "site0/data", folder / workload.folder / workload.files, *rules)
            site.forget_peak()

        # The last site has the least data, so it is not the lead, and the answer has to be fetched.
        def over_http() -> None:
            text = Path(workload.workflow).read_text() if workload.workflow.endswith(".flow") else None
            submission = {"workflow": workload.workflow, "text": text, "arguments": {"data": "site0/data"}}
            run = json.loads(sites[-1].http(f"/api/runs/{uuid.uuid4()}?wait=60", submission))
            answer.write_bytes(
                sites[-1].http("/api/value?" + urllib.parse.urlencode({"uri": run["outputs"][name]["uri"]}))
            )

        def from_shell(argument: str) -> Callable[[], object]:
            return lambda: sites[-1].dunlin("run", workload.workflow, f"data={argument}", "--out", scratch)

        seconds = {
            "command": timed(from_shell("site0/data")),
            "HTTP": timed(over_http),
            "local files": timed(from_shell(f"{data}/site*/{workload.folder}/{workload.files}")),
        }
        return seconds, sum(site.peak_bytes() for site in sites)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--data", type=Path, help="keep the data here, and use it again if it is there")
    parser.add_argument("--scale", default="1")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peers", nargs="*", default=["dask", "ray", "numpy"])
    args = parser.parse_args()

    missed = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        data = (args.data or scratch / "data").resolve()
        if not data.exists():
            peer_script("make_data.py", data, "--scale", args.scale, "--seed", args.seed)
        print(
            "| Workload | Run by | Seconds | Peak MB | Faster of Dask and Ray ÷ this |\n| --- | --- | --- | --- | --- |"
        )
        for name in args.workloads:
            options = ["--workload", name, "--runs", str(args.runs), "--json"]
            peers = [json.loads(peer_script("peers.py", data, "--peer", peer, *options)) for peer in args.peers]
            best = min((peer["median_s"] for peer in peers if peer["peer"] != "numpy"), default=float("nan"))
            seconds, peak = time_dunlin(name, data, scratch, args.runs)
            rows = [
                (f"Dunlin, {way}", took, "" if way == "local files" else round(peak / 1e6))
                for way, took in seconds.items()
            ]
            rows += [(f"{peer['peer']} {peer['version']}", peer["median_s"], peer["peak_rss_mb"]) for peer in peers]
            for who, took, megabytes in rows:
                print(f"| {name} | {who} | {took:.3f} | {megabytes} | {best / took:.1f} |", flush=True)
            if (target := WORKLOADS[name].target) and best / seconds["command"] < target:
                missed.append(f"{name} is not {target} times faster than Dask and Ray")
    if missed:
        raise SystemExit("\n".join(missed))


if __name__ == "__main__":
    main()
