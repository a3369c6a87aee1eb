"""Which runner a pipeline uses and where its workers are, as far as its options tell."""

import re
from enum import StrEnum

from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PipelineOptions,
    PortableOptions,
    SparkRunnerOptions,
    StandardOptions,
)

from tfr_beam.errors import UsageError


class RunnerType(StrEnum):
    """Beam's runners, by the names that `--runner` takes."""

    DATAFLOW = "DataflowRunner"
    FLINK = "FlinkRunner"
    SPARK = "SparkRunner"
    KAFKA = "KafkaStreamsRunner"
    PRISM = "PrismRunner"
    PORTABLE = "PortableRunner"
    FN_API = "FnApiRunner"
    DIRECT = "DirectRunner"
    DASK = "DaskRunner"


PORTABLE_RUNNERS = frozenset(
    {RunnerType.FLINK, RunnerType.SPARK, RunnerType.KAFKA, RunnerType.PRISM, RunnerType.PORTABLE}
)


def parse_runner_type(runner: object) -> RunnerType | None:
    """Identify a runner.

    Args:
        runner: A runner, or its name as Beam takes it: in any letter case, with or without `Runner`.

    Returns:
        Its type, or None if it is not one of Beam's.
    """
    name = (runner if isinstance(runner, str) else type(runner).__name__).rpartition(".")[2].lower()
    return next((member for member in RunnerType if member.removesuffix("Runner").lower() in name), None)


def get_runner_type(options: PipelineOptions) -> RunnerType | None:
    """Return the type of the runner that `options` name, or None if they name none of Beam's."""
    return parse_runner_type(options.view_as(StandardOptions).runner)


def check_runner_supported(runner: object) -> None:
    """Raise UsageError if `runner`, a runner or its name, is known to lose data."""
    if parse_runner_type(runner) is RunnerType.DASK:
        raise UsageError("DaskRunner drops branches of a pipeline without an error; use another runner")


def on_dataflow(options: PipelineOptions) -> bool:
    return get_runner_type(options) is RunnerType.DATAFLOW


def workers_are_remote(options: PipelineOptions) -> bool:
    """Whether they lack this machine's files and packages. Those in a container on it do too."""
    runner, portable = get_runner_type(options), options.view_as(PortableOptions)
    if runner not in PORTABLE_RUNNERS:
        return runner is RunnerType.DATAFLOW
    if portable.environment_type:
        return str(portable.environment_type).upper() not in ("LOOPBACK", "BEAM:ENV:EMBEDDED_PYTHON:V1")
    # Beam's default environment is LOOPBACK only if the runner is embedded and runs the job now.
    if portable.output_executable_path:
        return True
    if runner is RunnerType.FLINK:
        return options.view_as(FlinkRunnerOptions).flink_master not in ("[auto]", "[local]")
    if runner is RunnerType.SPARK:
        return not re.match(r"local(\[.+\])?$", options.view_as(SparkRunnerOptions).spark_master_url)
    return runner is RunnerType.PORTABLE
