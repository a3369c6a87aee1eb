"""How costs are measured. Each side runs in a process of its own, which this module also is."""

import gc
import importlib
import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks import watching, workloads

os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3", POLARS_MAX_THREADS="1")
TINY_RECORDS = 20
TFX_PYTHON = Path(__file__).parents[1] / ".tfx/bin/python"  # TFX's libraries need Python 3.13.
TFDV_PYTHON = Path(__file__).parents[1] / ".tfdv/bin/python"
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
ENOUGH_SECONDS, MOST_REPEATS = 3, 5
ANSWER = "answer: "
# A child inherits its parent's peak memory, so commands are started from a small process in between.
_GO_BETWEEN = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
sys.exit(status > 0)
"""


class Whole(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


class Cost(NamedTuple):
    """`seconds` of CPU time, beyond the `fixed` ones that a tiny input takes too."""

    seconds: float
    fixed: float
    result: object
    folder: Path


def fresh_folder(name):
    folder = workloads.ROOT / "out" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def _output_of(command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[-6:]} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def whole_command(*words):
    """Wall time, CPU time and peak memory of a command, start-up included."""
    return Whole(*map(float, _output_of([sys.executable, "-c", _GO_BETWEEN, *words]).split()))


def selector(words):
    return lambda title: all(word.lower() in title.lower() for word in words)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def tool(name):
    return Path(sys.executable).with_name(name)


@cache
def _process(python, module):
    """It stays, so that its imports are paid once. Our side never shares one with a peer."""
    command = [str(python), "-m", __name__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=_log(), text=True)


@cache
def _log():
    return (workloads.ROOT / "contenders.log").open("w")


def cpu_cost(contender, workload, path, enough=ENOUGH_SECONDS):
    """The best of as many runs on `path` as begin within `enough` seconds."""
    tiny = workloads.data(workload, records=TINY_RECORDS)
    python = TFX_PYTHON if "tfx" in contender else TFDV_PYTHON if "tfdv" in contender else sys.executable
    process = _process(python, contender.partition(".")[0])
    print(json.dumps([contender, workload, str(path), str(tiny), enough]), file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith(ANSWER):
            return Cost(*json.loads(line.removeprefix(ANSWER)), workloads.ROOT / "out" / contender)
    raise RuntimeError(f"{contender} failed on {workload}; see {_log().name}")


def cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def use_cores(count):
    """Keep this process to so many cores, where the system allows it. A Dataset has a thread for each."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, CORES[:count])


def _measure(contender, workload, path, tiny, enough):
    use_cores(1)
    if "tfdv" not in contender:  # A job's start is subtracted, so the shorter it is, the less noise it adds.
        importlib.import_module("tfr_beam.jobs.beam_shortcuts").take_shortcuts()
    module, _, name = contender.partition(".")
    function = getattr(importlib.import_module(f"benchmarks.{module}"), name)
    if name.endswith("writer"):  # Writers are timed on records that are already in memory.
        payloads = importlib.import_module("benchmarks.peers").payloads
        payloads.cache_clear()
        payloads(path)
    if name.endswith(("take", "getitem")):  # Both sides are timed once their files are open.
        function(workload, path, None)

    def once(source):
        out = fresh_folder(contender)
        gc.collect()
        gc.freeze()  # With TensorFlow loaded, a full collection costs more than some whole runs.
        began = cpu_seconds()
        result = function(workload, source, out)
        return cpu_seconds() - began, result

    watching.seen, watching.runs = [], 0
    watched = once(tiny)[1]  # It also warms up.
    watching.seen = None
    # The machine's speed drifts, so the two inputs take turns. The large one is last, to leave its output.
    fixed, runs = once(tiny)[0], []
    while sum(seconds for seconds, _ in runs) < enough and len(runs) < MOST_REPEATS:
        fixed = min(fixed, once(tiny)[0])
        runs.append(once(path))
    return min(seconds for seconds, _ in runs) - fixed, fixed, watched if watching.runs else runs[-1][1]


if __name__ == "__main__":
    for request in sys.stdin:
        contender, workload, path, tiny, enough = json.loads(request)
        answer = json.dumps(_measure(contender, workload, Path(path), Path(tiny), enough))
        print(f"\n{ANSWER}{answer}", flush=True)
