"""What writers require of the workers: a supported runner, a reachable path, and disk space."""

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, WorkerOptions
from apache_beam.runners.runner import PipelineRunner

from tfr_beam import UsageError, WriteToTFRecord
from tfr_beam.transforms.worker_setup import reserve_shuffle_disk

TERABYTE = 10**12


def compute_disk_size(flags, input_sizes):
    options = PipelineOptions(flags.split())
    reserve_shuffle_disk(options, input_sizes)
    return options.view_as(WorkerOptions).disk_size_gb


@pytest.mark.parametrize(
    ("flags", "input_sizes", "expected"),
    [
        ("", [10**8], None),
        ("", [TERABYTE], 39),
        ("", [], 39),
        ("", [10, None], 39),
        ("--machine_type=n2-standard-8", [TERABYTE], 93),
        ("--machine_type=n2-custom-4-32768 --number_of_worker_harness_threads=2", [TERABYTE], 93),
        ("--disk_size_gb=500", [TERABYTE], 500),
        ("--disk_size_gb=15", [10**8], 15),
    ],
)
def test_reserve_shuffle_disk_sets_size_for_input_and_threads(flags, input_sizes, expected):
    assert compute_disk_size(flags, input_sizes) == expected


def test_reserve_shuffle_disk_too_small_names_required_size():
    with pytest.raises(UsageError, match="use --disk_size_gb=93,"):
        compute_disk_size("--machine_type=n2-standard-8 --disk_size_gb=30", [TERABYTE])


class DaskRunner(PipelineRunner):
    """Identified by its name. It never runs a pipeline."""


def apply_writer(pipeline, path, **writer_options):
    _ = pipeline | beam.Create([b"record"]) | WriteToTFRecord(path, **writer_options)


@pytest.fixture
def dataflow_pipeline(gcs):
    """A pipeline that is built and never run."""
    flags = ["--project=test", "--region=us-central1", "--no_auth", f"--temp_location={gcs / 'tmp'}"]
    return beam.Pipeline("DataflowRunner", PipelineOptions([*flags, "--dataflow_endpoint=https://127.0.0.1"]))


@pytest.mark.parametrize(("shuffle", "expected"), [(True, 39), (False, None)])
def test_writer_on_dataflow_sizes_disk_only_for_shuffle(dataflow_pipeline, gcs, shuffle, expected):
    apply_writer(dataflow_pipeline, gcs / "out/", shuffle=shuffle)
    assert dataflow_pipeline.options.view_as(WorkerOptions).disk_size_gb == expected


def test_writer_on_dataflow_with_local_path_raises(dataflow_pipeline, tmp_path):
    with pytest.raises(UsageError, match="cannot reach"):
        apply_writer(dataflow_pipeline, tmp_path / "out")


def test_writer_on_dask_raises(tmp_path):
    with pytest.raises(UsageError, match="drops branches"):
        apply_writer(beam.Pipeline(DaskRunner(), PipelineOptions([])), tmp_path / "out")
