"""The rows of `make bench` for how a Dataset scales: with cores, and with the size of its input."""

import sys
import time

from benchmarks import ours, workloads
from benchmarks.measuring import CORES, heading, row, use_cores, whole_command

WANTED_GAIN, REPEATS = 1.7, 9
BYTES_A_RECORD = 16  # For its offset, and its place in a shuffle.
NOISE = 0.1  # The share by which one loop's peak differs from run to run.
_LOOP = """
import sys, tfr_beam
data = tfr_beam.Dataset(sys.argv[1], sys.argv[2])
for _ in data.{}: pass
"""


def _seconds_by_cores(workload):
    """The best wall time on one core and on two. They take turns, so that both meet the same noise."""
    path, times = workloads.data(workload, megabytes=270), {1: [], 2: []}
    for _ in range(REPEATS):
        for cores, its in times.items():
            use_cores(cores)
            began = time.perf_counter()
            ours.decode(workload, path, None)
            its.append(time.perf_counter() - began)
    use_cores(len(CORES))
    return map(min, times.values())


def report(selected):
    heading("Wall time of batches", "One core, s", "Two, s", "Gain", "Wanted", "")
    for workload in (name for name in workloads.STANDARD if name != "images"):
        if len(CORES) > 1 and selected(f"cores batches {workload}"):
            one, two = _seconds_by_cores(workload)
            remark = "" if one / two >= WANTED_GAIN else "MISSED"
            row(workload, f"{one:.3f}", f"{two:.3f}", f"{one / two:.2f}x", f"{WANTED_GAIN}x", remark)
    heading("Peak memory of", "Tabular input", "0.3 GB, MB", "3 GB, MB", "Growth allowed, MB", "")
    shuffled = "numpy_batches(256, shuffle=True)"
    for call, gzipped in (("batches()", False), (shuffled, False), ("batches()", True), (shuffled, True)):
        if selected(f"memory dataset {call}"):
            paths = [workloads.data("tabular", megabytes=300, times=n, gzipped=gzipped) for n in (1, 10)]
            program = sys.executable, "-c", _LOOP.format(call)
            schema = workloads.schema_file("tabular")
            whole_command(*program, paths[0], schema)  # So that compiling is in neither figure.
            small, large = (whole_command(*program, path, schema).megabytes for path in paths)
            records = ours.decode("tabular", paths[0], None) if call == shuffled and not gzipped else 0
            allowed = 9 * records * BYTES_A_RECORD / 1e6
            remark = "" if large - small <= allowed + NOISE * small else "MISSED"
            row(
                call, "gzip" if gzipped else "plain", f"{small:.0f}", f"{large:.0f}", f"{allowed:.0f}", remark
            )
