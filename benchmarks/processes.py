"""Times whole processes against each other."""

import os
import pty
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

GOLDRUN = Path(sys.executable).with_name("goldrun")

# Linux counts a parent's memory towards its child's peak, so a small process does the starting.
_STARTER = """
import os, sys, threading, time

def resident_kb(pid, parent=None):
    try:
        if (command := open(f"/proc/{pid}/cmdline", "rb").read()) == parent:
            return 0  # Until it has started its own program, a child shows its parent's memory.
        own = int(open(f"/proc/{pid}/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024
        children = [open(f"/proc/{pid}/task/{task}/children").read() for task in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return 0
    return own + sum(resident_kb(child, command) for child in " ".join(children).split())

def watch():
    while not time.sleep(0.1):
        sizes.append(resident_kb(pid))

sizes, started = [0], time.perf_counter()
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
threading.Thread(target=watch, daemon=True).start()
_, status, usage = os.wait4(pid, 0)
wall_s, cpu_s = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
print(os.waitstatus_to_exitcode(status), wall_s, cpu_s, usage.ru_maxrss, max(*sizes, usage.ru_maxrss))
"""


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    #: Of the largest single process.
    peak_mb: float
    #: Of all the processes together, sampled ten times a second.
    tree_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:7.2f} s  {self.peak_mb:6.0f} MB  {self.cpu_s / self.wall_s:4.1f} cores"


def cost_of(command: Sequence[object], cwd: Path, *, expect: int = 0) -> Cost:
    done = subprocess.run(
        [sys.executable, "-Sc", _STARTER, *map(str, command)], cwd=cwd, capture_output=True, text=True
    )
    status, wall_s, cpu_s, peak_kb, tree_kb = map(float, done.stdout.split())
    if status != expect:
        sys.exit(f"{' '.join(map(str, command))} exited with {status:.0f}:\n{done.stderr[-2000:]}")
    return Cost(wall_s, cpu_s, peak_kb / 1024, tree_kb / 1024)


def interleaved(commands: Mapping[str, Sequence[object]], cwd: Path, rounds: int) -> dict[str, Cost]:
    """Medians over rounds in which each runs once, after one round that warms the file cache."""
    costs = [{name: cost_of(command, cwd) for name, command in commands.items()} for _ in range(rounds + 1)][1:]
    return {
        name: Cost(*map(statistics.median, zip(*(vars(each[name]).values() for each in costs), strict=True)))
        for name in commands
    }


@contextmanager
def keeping_server(cwd: Path) -> Iterator[None]:
    """Runs the folder's net.yaml on a terminal, so that its server stays for the runs inside the block."""
    ours, theirs = pty.openpty()
    try:
        subprocess.run([GOLDRUN, "run", "net.yaml"], cwd=cwd, stdout=theirs, stderr=theirs, check=True)
        yield
    finally:
        stopped = subprocess.check_output([GOLDRUN, "serve", "--stop"], text=True)
        os.close(ours)
        os.close(theirs)
    assert "has ended" in stopped, "No server had stayed."


@contextmanager
def serving(cwd: Path) -> Iterator[None]:
    """A `goldrun serve`, which runs with the same PREFECT_HOME find."""
    with subprocess.Popen([GOLDRUN, "serve", "--port", "0"], cwd=cwd, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            next(line for line in server.stderr if "http://" in line)
            yield
        finally:
            server.terminate()
