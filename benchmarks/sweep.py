"""`make sweep`: every feature on every workload, then awkward inputs, scaling and start-up.

The data has another seed than that of `make bench`. Arguments, if any, select rows by their text.
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

from benchmarks import workloads
from benchmarks.measuring import cpu_cost, fresh_folder, heading, row, selector, tool, whole_command

SEED, SMALL_RECORDS = 1, 1000
# Inputs, as megabytes and how often those are repeated. Each side goes up them until it can be timed.
TINY, SMALL, LARGE, LARGEST = SIZES = (4, 1), (22, 1), (22, 8), (22, 40)
SHORTEST_SECONDS, ENOUGH_SECONDS = 0.05, 1.2
JSON_PEERS = ("expert_json",)
# Each of our contenders, and the peers that do its job.
FEATURES = {
    "decode": ("tf_data",),
    "count": ("tf_count",),
    "index": ("tf_count",),
    "verify": ("tf_count",),
    "read_without_schema": ("protobuf_json",),
    "read_flat": JSON_PEERS,
    "read_to_json": JSON_PEERS,
    "to_json": JSON_PEERS,
    "to_parquet": ("tfxio_parquet",),
    "stage_for_bigquery": ("stock_bigquery_avro",),
    "infer_schema": ("tfxio_without_schema",),
    "reshard": ("expert_reshard",),
    "shuffle": ("stock_shuffle",),
    "split": ("stock_split",),
    "iterator": ("tf_iterator",),
    "writer": ("tf_writer",),
    "write_dataset": ("tf_write_dataset",),
    "read": ("stock_read",),
    "json_after_filter": ("stock_json",),
    "rows": ("stock_rows",),
    "round_trip": ("tfx_bsl_round_trip",),
}
SLOW_PEERS = {"protobuf_json", "stock_bigquery_avro"}
NEED_PLAIN_INPUT = {"index", "writer", "write_dataset"}
# What a workload's peers cannot take, and who stands in. TensorFlow needs minutes to parse 5,000 features.
STAND_INS = {
    "wide": {"tf_data": "tfx_bsl", "stock_rows": None, "stock_bigquery_avro": None}
    | dict.fromkeys(("expert_json", "stock_json"), "protobuf_json"),
    "images": {"stock_bigquery_avro": None, "expert_json": "stock_json"},
    "sequences": {"stock_bigquery_avro": None, "tfx_bsl_round_trip": None},
}


@cache
def _seconds_a_gigabyte(contender, workload, gzipped):
    """A time counts once it is three times the fixed one that was subtracted, whose noise it shares."""
    for megabytes, times in SIZES[SIZES.index(_first_size(contender, workload)) :]:
        path = workloads.data(workload, megabytes=megabytes, times=times, gzipped=gzipped, seed=SEED)
        cost = cpu_cost(contender, workload, path, ENOUGH_SECONDS)
        shutil.rmtree(cost.folder)
        if cost.seconds >= max(3 * cost.fixed, SHORTEST_SECONDS):
            break
    return cost.seconds * 1000 / (megabytes * times)


def _first_size(contender, workload):
    side, _, name = contender.partition(".")
    if workload == "images":  # Where bytes are most of the work, each costs more in a larger file.
        return LARGEST
    is_slow = workload in ("wide", "tiny")
    if side == "ours":
        return SMALL if is_slow else LARGE
    return TINY if is_slow or name in SLOW_PEERS else SMALL


def _compare(name, workload, gzipped):
    """Print a row, and return its ratio as text."""
    able = list(filter(None, (STAND_INS.get(workload, {}).get(rival, rival) for rival in FEATURES[name])))
    if not able:
        return "-"
    ours = _seconds_a_gigabyte(f"ours.{name}", workload, gzipped)
    best = min(_seconds_a_gigabyte(f"peers.{its}", workload, gzipped) for its in able)
    ratio = f"{best / ours:.{int(best < 10 * ours)}f}"
    row(name, workload, "gzip" if gzipped else "plain", f"{ours:.2f}", f"{best:.2f}", ratio)
    return ratio


def features(selected):
    inputs = [(name, False) for name in (*workloads.STANDARD, "escapes")] + [("tabular", True)]
    ratios = defaultdict(dict)
    heading("Feature", "Workload", "Input", "CPU seconds a GB", "The peer's", "Ratio")
    for workload, gzipped in inputs:
        for name in FEATURES:
            label = f"features {name} {workload} {'gzip' if gzipped else 'plain'}"
            if selected(label) and not (gzipped and name in NEED_PLAIN_INPUT):
                ratios[name][workload, gzipped] = _compare(name, workload, gzipped)
    heading("Feature", *(name + ", gzip" * gzipped for name, gzipped in inputs))
    for name, its in ratios.items():
        row(name, *(its.get(which, "-") for which in inputs))


def _whole(command, path, *more, program=None):
    name, *options = command.split()
    if name in ("to-json", "to-parquet", "to-tfrecord", "reshard", "infer-schema", "extract"):
        more = ("--output", f"{fresh_folder('sweep')}/", *more)
    return whole_command(program or tool("tfr-beam"), name, *[path] * (1 + (name == "diff")), *options, *more)


def _least(runs, command, path, *more):
    return min((_whole(command, path, *more) for _ in range(runs)), key=lambda whole: whole.cpu)


def awkward(selected):
    heading("Command", "Input", "Wall, s", "CPU, s", "Peak MB")
    inputs = {
        "5,000 gzip files of 50 records": workloads.small_files,
        "one value of 500 MB": lambda: workloads.data("huge", records=1),
        "one list of 500 MB of floats": lambda: workloads.data("huge_floats", records=1),
    }
    for label, make in inputs.items():
        for command in ("count", "verify", "stats", "to-json", "to-parquet", "reshard --compression none"):
            if selected(f"awkward {command} {label}"):
                wall, cpu, megabytes = _whole(command, make())
                row(command, label, f"{wall:.1f}", f"{cpu:.1f}", f"{megabytes:.0f}")


def sparse(selected):
    heading("Command, on 270 MB", "CPU with 5,000 names, s", "With 50,000", "Growth", "Limit")
    for command in ("to-json --omit_nulls", "stats"):
        if selected(f"sparse {command}"):
            paths = (workloads.data(name, megabytes=270, seed=SEED) for name in ("wide", "wider"))
            few, many = (_least(2, command, path, "--direct_num_workers=1").cpu for path in paths)
            row(command, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}x", "2x")


def scaling(selected):
    heading("Command", "Start-up, s", "CPU for 10x the input", "Peak MB")
    schema = f"--schema {workloads.schema_file('tabular')}"
    for name, command in (
        *((name, f"{name} {schema}") for name in ("to-json", "to-parquet", "verify --constraints")),
        *((name, name) for name in ("infer-schema", "stats", "diff", "reshard --dedup", "to-tfrecord")),
    ):
        if selected(f"scaling {name}"):
            workload = "tabular.parquet" if name == "to-tfrecord" else "tabular"
            start = _least(2, command, workloads.data(workload, records=20))
            small, large = (
                _least(2, command, workloads.data(workload, megabytes=300, times=n)) for n in (1, 10)
            )
            growth = (large.cpu - start.cpu) / (small.cpu - start.cpu)
            row(
                name,
                f"{start.wall:.1f}",
                f"{growth:.1f}x",
                f"{small.megabytes:.0f}, then {large.megabytes:.0f}",
            )


def start_up(selected):
    """Each command's first run is in an install of its own, of the wheel that workers get."""
    from tests.support.installing import environment_with
    from tfr_beam.transforms.worker_package import build_wheel

    heading("Command, on 1,000 records", "First run, s", "Later runs, s")
    path = workloads.data("tabular", records=SMALL_RECORDS, seed=SEED).resolve()
    for command in ("count", "read --flat", "inspect", "stats", "reshard", "to-json", "to-json --help"):
        if selected(f"start-up {command}"):
            with tempfile.TemporaryDirectory() as folder:
                environment = environment_with(build_wheel(Path(folder)), Path(folder, "environment"))
                program = Path(folder, "tfr-beam")
                program.write_text(f'#!/bin/sh\nexec {environment}/bin/python -P -m tfr_beam "$@"\n')
                program.chmod(0o755)
                first, *later = (_whole(command, path, program=program).wall for _ in range(4))
            row(command, f"{first:.2f}", f"{min(later):.2f}")
    if selected("start-up --help"):
        beam = min(whole_command(sys.executable, "-c", "import apache_beam").wall for _ in range(3))
        row("Importing Beam", "", f"{beam:.2f}")


if __name__ == "__main__":
    for table in (start_up, sparse, awkward, scaling, features):
        table(selector(sys.argv[1:]))
    shutil.rmtree(workloads.ROOT / "out", ignore_errors=True)
