"""Runs `gradc train` alone, under mpirun, and across hosts that are network namespaces."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
GRADC = str(Path(os.environ.get("GRADC", ROOT / "build/gradc")).resolve())
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
ON_ONE_HOST = [*MPIRUN, "--mca", "btl", "self,vader"]
SUBNET = "10.77.0"  # It exists only inside the namespaces.

# What mpirun runs in place of ssh. Its first argument is the host's address.
REMOTE_SHELL = """#!/bin/sh
host={prefix}${{1##*.}}
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"""


def command(args: Sequence[str], processes: int = 0, launcher: Sequence[str] = ON_ONE_HOST) -> list[str]:
    """With no processes, it is the plain command."""
    plain = [GRADC, "train", "--json", *args]
    return [*launcher, "-n", str(processes), *plain, "--mpi"] if processes else plain


def epochs_of(words: Sequence[str], folder: Path) -> list[dict[str, Any]]:
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=3600)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)}\nended with status {done.returncode}:\n{done.stderr}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def namespace_of(host: int) -> str:
    return f"gradc-{os.getpid()}-{host}"


@contextmanager
def hosts(count: int, folder: Path, megabits: int = 0) -> Iterator[list[str]]:
    """Gives the launcher for hosts 1 to `count`, which a bridge joins to each other and to nothing else. Needs root."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that the namespaces are deleted.
    with ExitStack() as cleanup:
        for host in range(count + 1):
            ip(f"netns add {namespace_of(host)}")
            cleanup.callback(ip, f"netns delete {namespace_of(host)}")
        switch = namespace_of(0)
        ip(f"-n {switch} link add name switch up type bridge")
        for host in range(1, count + 1):
            own = namespace_of(host)
            ip(f"-n {switch} link add name port{host} master switch up type veth peer name eth0 netns {own}")
            ip(f"-n {own} address add {SUBNET}.{host}/24 dev eth0")
            ip(f"-n {own} link set dev eth0 up")
            ip(f"-n {own} link set dev lo up")
            if megabits:
                ip(f"netns exec {own} tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 128kb limit 16mb")
        shell = folder / "remote-shell"
        shell.write_text(REMOTE_SHELL.format(prefix=namespace_of(0)[:-1]))
        shell.chmod(0o755)
        addresses = ",".join(f"{SUBNET}.{host}" for host in range(1, count + 1))
        inside = ["ip", "netns", "exec", namespace_of(1)]
        yield [*inside, *MPIRUN, "--mca", "btl", "self,tcp", "--mca", "plm_rsh_agent", str(shell), "--host", addresses]
