"""The rows of `make bench` for Cloud Storage, on its emulator. Each contender is this module, run again."""

import subprocess
import sys
import time
from functools import cache

import tfr_beam
from benchmarks import ours, peers, workloads
from benchmarks.measuring import fresh_folder, heading, row, tool, whole_command
from tests.support.emulators import Folder, storage_server
from tests.support.offline import go_offline
from tests.support.proxy import proxy_for

DELAY_SECONDS, WANTED = 0.03, 2
# How many objects, and what each holds.
INPUTS = {"8 objects of 32 MB": (8, {"megabytes": 32}), "2,000 objects of 45 kB": (2000, {"records": 50})}
COUNTED = {
    "shuffle": "reshard --shuffle",
    "round robin": "reshard --sharding round_robin",
    "to-parquet": "to-parquet",
}
COUNTED_OBJECTS = (16, 64)  # Of 32 MB. From the smaller size on, parts grow with the data's square root.


def _counted_rows(read):
    beam, pipeline = peers._pipeline()
    _ = read(beam, pipeline) | "Count" >> beam.Map(beam.metrics.Metrics.counter("benchmark", "rows").inc)
    found = pipeline.run().metrics().query(beam.metrics.MetricsFilter().with_name("rows"))
    return sum(counter.result for counter in found["counters"])


def pipeline(folder):
    decode = tfr_beam.DecodeExamples(workloads.schema("tabular"))
    return _counted_rows(lambda beam, p: p | tfr_beam.ReadFromTFRecord(folder) | decode | beam.Map(len))


def dataset(folder):
    return ours.decode("tabular", folder, None)


def _parsed_rows(records):
    return len(peers._parser("tabular")(peers._tf().constant(records))["label"])


def stock(folder):
    def read(beam, p):
        return (
            p
            | beam.io.ReadFromTFRecord(f"{folder}/*")
            | beam.BatchElements(2048, 2048)
            | beam.Map(_parsed_rows)
        )

    return _counted_rows(read)


@cache
def _uploaded(count, **size):
    folder, data = Folder(), workloads.data("tabular", **size).read_bytes()
    for number in range(count):
        folder.put(f"in/{number:05d}.tfrecords", data)
    return folder


def _timed(contender, folder):
    """Wall seconds after a first run on a tiny input, the rows decoded, and the requests made."""
    tiny = _uploaded(1, records=20) / "in"
    with proxy_for("STORAGE_EMULATOR_HOST", DELAY_SECONDS) as proxy:
        said = subprocess.run(
            [sys.executable, "-m", __name__, contender, tiny, folder / "in"],
            capture_output=True,
            text=True,
            check=True,
        )
    seconds, rows = said.stdout.split()[-2:]
    return float(seconds), int(rows), sum(folder.prefix[:-1] in path for _, path in proxy.requests)


def _wall_times(selected):
    heading("Decoding, 30 ms a request", "Input", "Ours, s", "Stock, s", "Ratio", "Wanted", "Requests", "")
    for title, (count, size) in INPUTS.items():
        if selected(f"cloud decoding {title}"):
            theirs, their_rows, their_requests = _timed("stock", _uploaded(count, **size))
            for contender in ("pipeline", "dataset"):
                seconds, rows, requests = _timed(contender, _uploaded(count, **size))
                if rows != their_rows:
                    raise AssertionError(f"{title}: {contender} decoded {rows} rows, and stock {their_rows}")
                figures = f"{seconds:.1f}", f"{theirs:.1f}", f"{theirs / seconds:.1f}x", f"{WANTED}x"
                remark = "" if theirs / seconds >= WANTED else "MISSED"
                row(contender, title, *figures, f"{requests:,} against {their_requests:,}", remark)


def _request_counts(selected):
    heading("Requests of", *(f"{count * 0.032:.1f} GB" for count in COUNTED_OBJECTS), "Growth", "Limit", "")
    for title, command in COUNTED.items():
        if selected(f"cloud requests {title}"):
            totals = []
            for count in COUNTED_OBJECTS:
                folder, out = _uploaded(count, megabytes=32), Folder()
                with proxy_for("STORAGE_EMULATOR_HOST") as proxy:
                    whole_command(
                        tool("tfr-beam"), *command.split(), "--input", folder / "in", "--output", out / ""
                    )
                out.bucket.delete_blobs([out.prefix + name for name in out.names()])
                totals.append(len(proxy.requests))
            growth = totals[1] / totals[0]
            row(
                title,
                *(f"{total:,}" for total in totals),
                f"{growth:.1f}x",
                "5x",
                "" if growth <= 5 else "MISSED",
            )


def report(selected):
    folder = fresh_folder("cloud").resolve()
    reached = go_offline(folder)
    with storage_server(folder):
        _wall_times(selected)
        _request_counts(selected)
    if reached.exists():
        raise AssertionError(f"a contender reached beyond loopback, for {reached.read_text()}")


if __name__ == "__main__":
    from benchmarks import cloud  # Beam must be able to name the module of each function.

    run = getattr(cloud, sys.argv[1])
    run(sys.argv[2])
    began = time.perf_counter()
    decoded = run(sys.argv[3])
    print(time.perf_counter() - began, decoded)
