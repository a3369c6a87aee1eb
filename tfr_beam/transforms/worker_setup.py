"""What a writer requires of a pipeline's workers, checked or configured while the graph is built."""

import math
import re
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions, WorkerOptions

from tfr_beam.errors import UsageError, counted, human_size
from tfr_beam.storage import filesystem
from tfr_beam.transforms.ledger import ledger_of
from tfr_beam.transforms.runners import RunnerType, check_runner_supported, parse_runner_type
from tfr_beam.writing import scatter
from tfr_beam.writing.output import Output

DEFAULT_DISK_GB = 25  # The boot disk of a Dataflow batch worker.
SYSTEM_DISK_GB = 20  # An allowance for the operating system, the container images and the packages.
DEFAULT_VCPU_COUNT = 2  # Assumed if the machine type is not given, or its name has no count.
MAX_EXPANSION = 100  # Assumed upper bound of the ratio of record bytes to stored input bytes.


def _count_worker_threads(options: PipelineOptions) -> int:
    """A Dataflow batch worker runs one Python process per vCPU, each with one thread by default."""
    machine_type = options.view_as(WorkerOptions).machine_type or ""
    match = re.search(r"-(\d+)", machine_type)  # As in n2-standard-8 and n2-custom-8-32768.
    vcpu_count = int(match[1]) if match else DEFAULT_VCPU_COUNT
    return vcpu_count * (options.view_as(DebugOptions).number_of_worker_harness_threads or 1)


def _compute_disk_gb(record_bytes: int, thread_count: int) -> int:
    return SYSTEM_DISK_GB + math.ceil(thread_count * scatter.estimate_task_disk_bytes(record_bytes) / 1e9)


def reserve_shuffle_disk(options: PipelineOptions, input_sizes: Sequence[int | None]) -> None:
    """Make a Dataflow worker's disk large enough for the spills of a shuffle or a round robin.

    Args:
        options: The pipeline's options. `disk_size_gb` is set if it is unset and the default may not do.
        input_sizes: The stored bytes of each input file, or None where unknown. If there are no sizes, or
            one is unknown, the disk is sized for the largest shuffle.

    Raises:
        UsageError: `disk_size_gb` is set, and is too small for the stored size of the input.
    """
    worker_options, thread_count = options.view_as(WorkerOptions), _count_worker_threads(options)
    stored_bytes = sum(size or 0 for size in input_sizes)
    is_size_known = bool(input_sizes) and None not in input_sizes
    max_bytes = scatter.MAX_SHUFFLE_BYTES
    if is_size_known:
        max_bytes = max(stored_bytes, min(stored_bytes * MAX_EXPANSION, max_bytes))
    sufficient_gb = _compute_disk_gb(max_bytes, thread_count)
    if not worker_options.disk_size_gb:
        if sufficient_gb > DEFAULT_DISK_GB:
            worker_options.disk_size_gb = sufficient_gb
    elif max(worker_options.disk_size_gb, DEFAULT_DISK_GB) < _compute_disk_gb(stored_bytes, thread_count):
        raise UsageError(
            f"--disk_size_gb={worker_options.disk_size_gb} is too small to regroup "
            f"{human_size(stored_bytes)} on workers with {counted(thread_count, 'thread')}; "
            f"use --disk_size_gb={sufficient_gb}, or omit the option"
        )


def prepare_workers(pipeline: beam.Pipeline, output: Output) -> None:
    """Check that the workers of `pipeline` can write `output`, and size their disks for it.

    Args:
        pipeline: The pipeline that a writer is being applied to.
        output: What that writer writes.

    Raises:
        UsageError: The runner is unsupported, or Dataflow's workers lack the path or the disk space.
    """
    check_runner_supported(pipeline.runner)
    if parse_runner_type(pipeline.runner) is not RunnerType.DATAFLOW:
        return
    for destination in output.destinations:
        if not filesystem.is_remote(destination.prefix):
            raise UsageError(f"Dataflow's workers cannot reach {destination.prefix}; use a gs:// path")
    if output.sharding.scatters:
        reserve_shuffle_disk(pipeline.options, [file.size for file in ledger_of(pipeline).inputs])
