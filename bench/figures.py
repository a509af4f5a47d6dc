"""Tables of measured figures beside their limits."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    target: float | None = None


def report(figures: Iterator[Figure]) -> None:
    missed = []
    print("| What | Measured | Limit |\n| --- | --- | --- |")
    for figure in figures:
        print(f"| {figure.what} | {figure.value:.2f} | {figure.target or ''} |", flush=True)
        if figure.target and figure.value > figure.target:
            missed.append(f"over the limit: {figure.what}")
    if missed:
        raise SystemExit("\n".join(missed))


def seconds_until(holds: Callable[[], bool], began: float) -> float:
    while not holds():
        if time.perf_counter() - began > PATIENCE_SECONDS:
            return float("inf")
        time.sleep(0.01)
    return time.perf_counter() - began
