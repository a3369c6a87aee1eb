"""Into TFRecords: the tables, and each contender. A workload is named as `tabular.csv` is."""

import csv
import functools

import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks import workloads
from benchmarks.peers import _pipeline

ROW_GROUP_ROWS, BATCH_ROWS = 50_000, 4096


def _for_csv(batch):
    """CSV has no lists, so each item of an embedding is a column."""
    if "embedding" not in batch.schema.names:
        return batch
    matrix = batch["embedding"].flatten().to_numpy().reshape(len(batch), -1)
    return pa.record_batch({"label": batch["label"], **{f"e{n}": its for n, its in enumerate(matrix.T)}})


def _batches(name, records):
    import tfr_beam

    schema = workloads.schema(name)
    for feature in schema.feature:
        feature.annotation.tag.append("text")
    return tfr_beam.Dataset(records, schema).batches()


def table(workload, records):
    """The path of a table that holds the rows of a TFRecord file, made if need be."""
    name, form = workload.split(".")
    if (path := records.with_suffix(f".{form}")).exists():
        return path
    draft = path.with_name(f"_{path.name}")
    if form == "jsonl":
        with draft.open("wb") as file:
            for batch in _batches(name, records):
                for lines in _json_format().chunks(batch):
                    file.write(lines.data)
        return draft.rename(path)
    batches = map(_for_csv, _batches(name, records)) if form == "csv" else _batches(name, records)
    held = [next(batches)]
    plain = pyarrow.csv.WriteOptions(quoting_style="none")
    with (
        pyarrow.csv.CSVWriter(draft, held[0].schema, write_options=plain)
        if form == "csv"
        else pq.ParquetWriter(draft, held[0].schema)
    ) as writer:
        for batch in batches:
            if sum(map(len, held)) >= ROW_GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(held))
                held = []
            held.append(batch)
        writer.write_table(pa.Table.from_batches(held))
    return draft.rename(path)


@functools.cache
def _json_format():
    from tfr_beam.formats.json.rows import JsonFormat

    return JsonFormat()


def _columns(workload):
    """Each column's kind, and its shape."""
    name, form = workload.split(".")
    if (name, form) == ("embeddings", "csv"):
        return {"label": ("INT", ())} | {f"e{n}": ("FLOAT", ()) for n in range(256)}
    return workloads.columns(name)


def ours(workload, path, out, *more):
    from benchmarks.ours import _job

    _job("to-tfrecord", path, "--output", f"{out}/", *more)


def ours_with_schema(workload, path, out):
    features = (
        f"feature {{ name: '{name}' type: {kind} }}\n" for name, (kind, _) in _columns(workload).items()
    )
    (schema := out.with_suffix(".pbtxt")).write_text("".join(features))
    ours(workload, path, out, "--schema", schema)


def _filled(row, columns):
    from tensorflow.core.example.example_pb2 import Example

    example = Example()
    features = example.features.feature
    for name, (kind, shape) in columns:
        if kind == "BYTES":
            features[name].bytes_list.value.append(row[name].encode())
        elif kind == "INT":
            features[name].int64_list.value.append(int(row[name]))
        elif shape:
            features[name].float_list.value.extend(row[name])
        else:
            features[name].float_list.value.append(float(row[name]))
    return example.SerializeToString()


def _csv_row(line, names):
    return dict(zip(names, next(csv.reader([line])), strict=True))


def stock(workload, path, out):
    """Beam's own readers and writer, and an Example that is filled in place."""
    (beam, pipeline), columns = _pipeline(), _columns(workload)
    with pipeline:
        if path.suffix == ".parquet":
            rows = pipeline | beam.io.ReadFromParquet(str(path))
        elif path.suffix == ".csv":
            rows = (
                pipeline
                | beam.io.ReadFromText(str(path), skip_header_lines=1)
                | beam.Map(_csv_row, list(columns))
            )
        else:
            rows = (
                pipeline
                | beam.io.ReadFromText(str(path), coder=beam.coders.BytesCoder())
                | beam.Map(_json_row)
            )
        _ = rows | beam.Map(_filled, list(columns.items())) | beam.io.WriteToTFRecord(f"{out}/part")


def _json_row(line):
    return orjson.loads(line)


def _arrow_batches(path, columns):
    """pyarrow's own readers, given the types."""
    kinds = {"INT": pa.int64(), "FLOAT": pa.float32(), "BYTES": pa.binary()}
    schema = pa.schema(
        {name: pa.list_(kinds[kind]) if shape else kinds[kind] for name, (kind, shape) in columns.items()}
    )
    if path.endswith(".parquet"):
        return (its.cast(schema) for its in pq.ParquetFile(path).iter_batches(BATCH_ROWS, use_threads=False))
    if path.endswith(".csv"):
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=8 << 20)
        return pyarrow.csv.open_csv(
            path, reading, convert_options=pyarrow.csv.ConvertOptions(column_types=schema)
        )
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=4 << 20)
    return pyarrow.json.open_json(path, reading, pyarrow.json.ParseOptions(explicit_schema=schema))


def _encoded(path, columns):
    from tfx_bsl.coders import example_coder

    for batch in _arrow_batches(path, columns):
        offsets = pa.array(range(len(batch) + 1), pa.int32())
        lists = [
            its if pa.types.is_list(its.type) else pa.ListArray.from_arrays(offsets, its)
            for its in batch.columns
        ]
        yield from example_coder.RecordBatchToExamples(pa.record_batch(lists, names=batch.schema.names))


def tfx_bsl(workload, path, out):
    beam, pipeline = _pipeline()
    with pipeline:
        records = pipeline | beam.Create([str(path)]) | beam.FlatMap(_encoded, _columns(workload))
        _ = records | beam.io.WriteToTFRecord(f"{out}/part")
