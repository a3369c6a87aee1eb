"""`make bench`: tfr_beam beside its peers in one run. Arguments, if any, select rows by their text."""

import json
import shutil
import sys
import time
from typing import NamedTuple

from benchmarks import agreement, cloud, datasets, workloads
from benchmarks.measuring import (
    TFX_PYTHON,
    cpu_cost,
    fresh_folder,
    heading,
    row,
    selector,
    tool,
    whole_command,
)

MEGABYTES = 270
MOST_ROUNDS, ROUNDS_SECONDS = 3, 30


class Case(NamedTuple):
    title: str
    ours: str
    peers: tuple  # The best of them counts.
    check: object
    targets: dict  # The least ratio wanted for each workload.
    megabytes: int = MEGABYTES


def _each(ratio, names):
    return dict.fromkeys(names.split(), ratio)


def _tables(ratio, forms):
    return {f"{name}.{form}": ratio for form in forms.split() for name in ("tabular", "embeddings")}


CASES = [
    Case(
        "Decode with batches, against tf.data",
        "decode",
        ("tf_data",),
        None,
        _each(6, "tabular embeddings tokens") | {"sequences": 4, "images": 2},
    ),
    Case("Decode with batches, against tfx-bsl", "decode", ("tfx_bsl",), None, {"wide": 4}, 50),
    Case(
        "Shuffled numpy_batches, against tf.data",
        "shuffled_batches",
        ("tf_shuffled_batches",),
        None,
        _each(2, "tabular embeddings tokens"),
    ),
    Case(
        "take, against ArrayRecord",
        "take",
        ("array_record_take",),
        None,
        _each(5, "tabular embeddings tokens"),
    ),
    Case(
        "data[i], against ArrayRecord",
        "getitem",
        ("array_record_getitem",),
        None,
        _each(1, "tabular embeddings tokens"),
    ),
    Case("Episodes to NumPy, against TFDS", "episodes_to_numpy", ("tfds_episodes",), None, {"episodes": 3}),
    Case(
        "to-json, against expert",
        "to_json",
        ("expert_json",),
        agreement.json_rows,
        {"tabular": 4} | _each(3, "embeddings tokens sequences escapes"),
    ),
    Case("to-json, against expert", "to_json", ("expert_json",), agreement.json_rows, {"tiny": 3}, 100),
    Case("to-json, against stock", "to_json", ("stock_json",), agreement.json_rows, {"images": 3}),
    Case(
        "reshard, against expert",
        "reshard",
        ("expert_reshard", "expert_reshard_by_dataset"),
        agreement.records,
        _each(3, "tabular embeddings tokens sequences"),
        3 * MEGABYTES,
    ),
    Case(
        "reshard, against copying the bytes",
        "reshard",
        ("copy_bytes",),
        agreement.records,
        {"images": 0.67},
        3 * MEGABYTES,
    ),
    Case(
        "reshard to gzip, against stock",
        "reshard_gzip",
        ("stock_reshard_gzip",),
        agreement.records,
        {"tabular": 6, "embeddings": 2},
    ),
    Case(
        "reshard --shuffle, against stock", "shuffle", ("stock_shuffle",), agreement.records, {"tabular": 4}
    ),
    Case(
        "reshard --splits, against stock",
        "split",
        ("stock_split",),
        agreement.splits,
        _each(2, "tabular sequences"),
    ),
    Case(
        "reshard --where, against tf.data",
        "reshard_where",
        ("tf_write_where", "tf_loop_where"),
        agreement.records,
        _each(3, "tabular tokens"),
        3 * MEGABYTES,  # Our side takes less time on fewer than the start of a job varies by.
    ),
    Case(
        "count --where, against tf.data", "count_where", ("tf_count_where",), None, _each(3, "tabular tokens")
    ),
    Case(
        "reshard --dedup, against stock",
        "dedup",
        ("stock_dedup",),
        agreement.records,
        _each(8, "tabular_with_ids tokens_with_ids"),
    ),
    Case("diff, against stock", "diff", ("stock_diff",), None, _each(8, "tabular_with_ids tokens_with_ids")),
    *(
        Case(
            "stats, against TensorFlow Data Validation",
            "stats",
            ("data_validation.tfdv",),
            agreement.statistics,
            targets,
            megabytes,
        )
        for targets, megabytes in [
            ({"tabular": 25} | _each(10, "embeddings tokens"), MEGABYTES),
            ({"wide": 10}, 20),
        ]
    ),
    Case(
        "infer-schema, against reading by TFXIO",
        "infer_schema",
        ("tfxio_without_schema",),
        None,
        {"tabular": 8},
    ),
    Case(
        "to-parquet, against TFXIO",
        "to_parquet",
        ("tfxio_parquet",),
        agreement.parquet_values,
        {"tabular": 4, "embeddings": 2.5} | _each(2, "tokens images sequences"),
    ),
    Case(
        "Staging for BigQuery, against Beam's row writers",
        "stage_for_bigquery",
        ("stock_bigquery_avro", "stock_bigquery_json"),
        agreement.staged_rows,
        _each(8, "tabular embeddings"),
    ),
    Case(
        "tf_record_iterator, against TensorFlow's",
        "iterator",
        ("tf_iterator",),
        None,
        {"tabular": 2} | _each(1, "images tiny"),
    ),
    Case(
        "TFRecordWriter, against TensorFlow's",
        "writer",
        ("tf_writer",),
        agreement.records,
        {"tabular": 2} | _each(1, "images"),
    ),
    Case(
        "tfr-read with no schema, against protobuf",
        "read_without_schema",
        ("protobuf_json",),
        agreement.json_rows,
        _each(2, "tabular sequences"),
        30,
    ),
    *(
        Case(
            "ReadFromTFRecord and a Filter, against stock",
            "read",
            ("stock_read",),
            None,
            {name: 1},
            megabytes,
        )
        for name, megabytes in [("tabular", MEGABYTES), ("images", 10 * MEGABYTES)]
    ),
    Case("ToRows, against stock", "rows", ("stock_rows",), None, _each(1, "tabular embeddings")),
    Case(
        "ToBeamRows, against stock",
        "beam_rows",
        ("stock_beam_rows",),
        None,
        _each(2, "tabular embeddings tokens sequences"),
    ),
    *(
        Case("TFXIO, against tfx-bsl's", "tfxio_source", ("tfxio_source",), None, targets, megabytes)
        for targets, megabytes in [
            ({"tabular": 8} | _each(3, "embeddings tokens sequences") | {"images": 1}, MEGABYTES),
            (_each(3, "wide tiny"), 50),
        ]
    ),
    Case(
        "An analysis by TensorFlow Transform, against tfx-bsl's TFXIO",
        "tfxio_analysis",
        ("tfxio_analysis",),
        None,
        {"tabular": 1},
    ),
    Case(
        "Decode, encode and write, against tfx-bsl",
        "round_trip",
        ("tfx_bsl_round_trip",),
        agreement.examples,
        _each(2, "tabular tokens"),
    ),
    *(
        Case(title, f"tables.{ours}", (f"tables.{peer}",), agreement.examples, targets, 150)
        for title, ours, peer, targets in [
            ("to-tfrecord, against stock", "ours", "stock", _tables(10, "parquet") | _tables(5, "csv jsonl")),
            (
                "to-tfrecord, against tfx-bsl",
                "ours",
                "tfx_bsl",
                _tables(2.5, "parquet") | _tables(1.5, "csv jsonl"),
            ),
            ("to-tfrecord --schema, against tfx-bsl", "ours_with_schema", "tfx_bsl", _tables(2, "csv jsonl")),
        ]
    ),
]


def _side(contender, workload, case):
    """A contender's cost, what it must agree on, and the size of its output."""
    seconds, _, result, folder = cpu_cost(
        contender, workload, workloads.data(workload, megabytes=case.megabytes)
    )
    size = sum(path.stat().st_size for path in agreement.shards(folder))
    answer = seconds, case.check(folder) if case.check else result, size
    shutil.rmtree(folder)
    return answer


def _in(module, contender):
    return contender if "." in contender else f"{module}.{contender}"


def _compare(case, workload):
    """The machine has slow spells of some seconds, so the sides take turns, and each one's best counts."""
    contenders = [_in("ours", case.ours), *(_in("peers", peer) for peer in case.peers)]
    rounds, began = [], time.monotonic()
    while len(rounds) < MOST_ROUNDS and time.monotonic() - began < ROUNDS_SECONDS:
        rounds.append([_side(contender, workload, case) for contender in contenders])
    (seconds, result, size), *sides = (
        min(its, key=lambda side: side[0]) for its in zip(*rounds, strict=True)
    )
    if not result or any(theirs != result for _, theirs, _ in sides):
        raise AssertionError(f"{case.title}, {workload}: the outputs differ, or there are none")
    best, _, their_size = min(sides, key=lambda side: side[0])
    remark = f"files {size / their_size - 1:+.0%}" if "gzip" in case.ours else ""
    return seconds, best, case.targets[workload], remark


def _first_line():
    path, schema = workloads.data("tabular", megabytes=MEGABYTES), workloads.schema_file("tabular")
    ours = ["sh", "-c", '"$0" -s "$1" "$2" | head -1', tool("tfr-read"), schema, path]
    theirs = [TFX_PYTHON, "-c", "import tensorflow_transform"]
    return (
        *(min(whole_command(*command).wall for _ in range(3)) for command in (ours, theirs)),
        3,
        "wall time",
    )


def _memory():
    """Rows of (title, limit in MB, command, workload, how many times 300 MB)."""
    for job, limit in (
        ("to-json", 700),
        ("reshard", 700),
        ("to-parquet", 1000),
        ("to-parquet --num_shards 1", 1000),
    ):
        yield from ((job, limit, "tabular", times) for times in (1, 10))
    yield from (("to-json --omit_nulls", 1000, "wide", 1), ("to-parquet", 1000, "wide", 1))
    for workload in ("tabular", "embeddings", "tokens", "wide"):
        yield from (("stats", 1000, workload, times) for times in (1, 10))
    yield "reshard --shuffle", 1000, "tabular", 17
    for form in ("parquet", "csv", "jsonl"):
        sizes = ("tabular", 1), ("tabular", 10), ("embeddings", 1)
        yield from (("to-tfrecord", 1000, f"{name}.{form}", times) for name, times in sizes)


def _memory_of_fingerprints(selected):
    for distinct, label in ((50 * 10**6, "all distinct"), (1, "all equal")):
        for job in ("reshard --dedup", "diff", "diff --key x"):
            if selected(f"memory {job} tiny {label}"):
                path = workloads.many_tiny(50, distinct)
                more = ["--output", f"{fresh_folder('memory')}/"] if "dedup" in job else [path]
                peak = whole_command(tool("tfr-beam"), *job.split(), path, *more).megabytes
                row(job, f"tiny, {label}", "50 million", f"{peak:.0f}", 1500, "" if peak < 1500 else "MISSED")


def main(selected):
    rows, results = [(case.title, name, case) for case in CASES for name in case.targets], []
    rows.append(("First line of tfr-read, against importing TensorFlow Transform", "tabular", None))
    heading("Measure", "Workload", "Ours, s", "Peer, s", "Ratio", "Wanted", "")
    for title, workload, case in rows:
        if selected(f"{title} {workload}"):
            ours, peer, target, remark = _compare(case, workload) if case else _first_line()
            remark += "" if peer / ours >= target else " MISSED"
            row(
                title,
                workload,
                f"{ours:.2f}",
                f"{peer:.2f}",
                f"{peer / ours:.1f}x",
                f"{target}x",
                remark.strip(),
            )
            results.append({"title": title, "workload": workload, "ratio": peer / ours})
    if results:  # Added to the earlier ones, so that the chart can be drawn from several selections.
        saved = workloads.ROOT / "ratios.json"
        saved.write_text(json.dumps((json.loads(saved.read_text()) if saved.exists() else []) + results))
    heading("Peak memory of", "Workload", "Input", "MB", "Limit", "")
    for job, limit, workload, times in _memory():
        if selected(f"memory {job} {workload}"):
            path = workloads.data(workload, megabytes=300, times=times)
            schema = (
                ["--schema", workloads.schema_file(workload)]
                if workload == "tabular" and "to-" in job
                else []
            )
            peak = whole_command(
                tool("tfr-beam"),
                *job.split(),
                "--input",
                path,
                "--output",
                f"{fresh_folder('memory')}/{'stats.pb' * (job == 'stats')}",
                *schema,
            ).megabytes
            row(
                job, workload, f"{times * 0.3:.1f} GB", f"{peak:.0f}", limit, "" if peak < limit else "MISSED"
            )
    _memory_of_fingerprints(selected)
    datasets.report(selected)
    cloud.report(selected)
    shutil.rmtree(workloads.ROOT / "out", ignore_errors=True)


if __name__ == "__main__":
    main(selector(sys.argv[1:]))
