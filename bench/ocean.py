"""Hosts in network namespaces of their own, joined by links that delay every packet."""

import fcntl
import multiprocessing
import os
import select
import socket
import struct
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare import output_of

TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001
PACKET_BYTES_MAX = 1500
DESTINATION = slice(16, 20)


@dataclass(frozen=True)
class Host:
    address: str
    pid: int
    """Of a process in its namespace."""

    @property
    def prefix(self) -> list[str]:
        return [] if self.pid == os.getpid() else ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def sent_bytes(self) -> int:
        """By the kernel's count, with the headers of TCP and IP."""
        return int(Path(f"/proc/{self.pid}/net/dev").read_text().split("ocean:")[1].split()[8])


@dataclass(frozen=True)
class Ocean:
    hosts: list[Host]
    """This process is on the last."""
    round_trip: Any
    """Seconds, in `.value`, which may be changed."""

    def sent_bytes(self) -> int:
        return sum(host.sent_bytes() for host in self.hosts)


def carry(devices: dict[bytes, int], round_trip: Any) -> None:
    """Not every kernel has netem."""
    in_flight: deque[tuple[float, bytes]] = deque()
    while True:
        wait = max(0, in_flight[0][0] - time.perf_counter()) if in_flight else None
        for device in select.select(list(devices.values()), [], [], wait)[0]:
            in_flight.append((time.perf_counter() + round_trip.value / 2, os.read(device, PACKET_BYTES_MAX)))
        while in_flight and in_flight[0][0] <= time.perf_counter():
            packet = in_flight.popleft()[1]
            if packet[0] >> 4 == 4 and packet[DESTINATION] in devices:
                os.write(devices[packet[DESTINATION]], packet)


@contextmanager
def ocean(count: int) -> Iterator[Ocean]:
    """The caller must be root of a network namespace of its own."""
    with ExitStack() as stack:
        hosts, devices = [], {}
        for number in range(1, count + 1):
            pid = os.getpid()
            if number < count:
                command = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
                keeper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
                stack.callback(keeper.kill)
                assert keeper.stdout and keeper.stdout.readline()
                pid = keeper.pid
            host, device = Host(f"10.77.0.{number}", pid), os.open("/dev/net/tun", os.O_RDWR)
            stack.callback(os.close, device)
            fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", b"ocean", IFF_TUN_NO_PI))
            output_of("ip", "link", "set", "ocean", "txqueuelen", "10000", "netns", str(pid))
            for step in (f"address add {host.address}/24 dev ocean", "link set ocean up", "link set lo up"):
                output_of(*host.prefix, "ip", *step.split())
            hosts.append(host)
            devices[socket.inet_aton(host.address)] = device
        round_trip = multiprocessing.Value("d", 0.0, lock=False)
        carrier = multiprocessing.get_context("fork").Process(target=carry, args=(devices, round_trip))
        carrier.start()
        stack.callback(carrier.kill)
        yield Ocean(hosts, round_trip)
