"""Parsing a job's Beam flags. A flag that the chosen runner would ignore is an error."""

import os
from collections.abc import Sequence, Set
from typing import NamedTuple, NoReturn

from apache_beam.options import pipeline_options
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    PrismRunnerOptions,
    StandardOptions,
    WorkerOptions,
)

from tfr_beam.errors import UsageError
from tfr_beam.local.workers import core_count
from tfr_beam.transforms.runners import (
    PORTABLE_RUNNERS,
    RunnerType,
    check_runner_supported,
    get_runner_type,
)

_ALL = frozenset(RunnerType)
_NONE = frozenset[RunnerType]()
_DATAFLOW = frozenset({RunnerType.DATAFLOW})
_LOCAL = frozenset({RunnerType.FN_API, RunnerType.DIRECT})
_DISTRIBUTED = PORTABLE_RUNNERS | _DATAFLOW
# PortableRunner forwards the options to a job server of any type. DirectRunner delegates to Prism.
_FLINK = frozenset({RunnerType.FLINK, RunnerType.PORTABLE})
_SPARK = frozenset({RunnerType.SPARK, RunnerType.PORTABLE})
_PRISM = frozenset({RunnerType.PRISM, RunnerType.DIRECT})

# The runners on which each class of Beam's options has an effect. An unlisted class applies to all.
_RUNNERS_BY_CLASS = {
    "AzureOptions": _NONE,
    "BigQueryOptions": _NONE,
    "CrossLanguageOptions": PORTABLE_RUNNERS,
    "DirectOptions": _LOCAL,
    "FlinkRunnerOptions": _FLINK,
    "GoogleCloudOptions": _DATAFLOW,
    "JobServerOptions": PORTABLE_RUNNERS | _PRISM,
    "KafkaStreamsRunnerOptions": frozenset({RunnerType.KAFKA, RunnerType.PORTABLE}),
    "PortableOptions": PORTABLE_RUNNERS | _PRISM,
    "PrismRunnerOptions": _PRISM,
    "ProfilingOptions": _DISTRIBUTED,
    "SetupOptions": _DISTRIBUTED,
    "SparkRunnerOptions": _SPARK,
    "TestDataflowOptions": _NONE,
    "TestOptions": _NONE,
    "WorkerOptions": _DATAFLOW,
}
# The options that differ from their class, by argparse `dest`.
_RUNNERS_BY_OPTION = {
    name: runners
    for runners, names in (
        (_ALL, "project job_name temp_location no_auth impersonate_service_account gcp_oauth_scopes"),
        (_ALL, "gcs_custom_audit_entries no_gcsio_throttling_counter"),
        (_ALL, "default_sdk_harness_log_level sdk_harness_log_level_overrides"),
        (_ALL, "profile_cpu profile_memory profile_location profile_sample_rate"),
        (_ALL, "beam_plugins gbek pickle_library save_main_session user_agent"),
        (_NONE, "desired_num_unbounded_source_splits no_wait_until_finish"),
        (_DATAFLOW, "dataflow_job_file dry_run number_of_worker_harness_threads"),
        (_DATAFLOW | {RunnerType.FN_API}, "num_workers max_num_workers"),
        (_DISTRIBUTED, "element_processing_timeout_minutes max_cache_memory_usage_mb"),
        (_DISTRIBUTED, "resource_hints streaming"),
        (_FLINK | _SPARK, "output_executable_path"),
    )
    for name in names.split()
}
# A Dataflow command also runs locally if only --runner is removed, so these get a notice and no error.
_DATAFLOW_SETTINGS = ("region", "service_account_email")


class ParsedOptions(NamedTuple):
    """Beam's options, and the notices to print about them."""

    options: PipelineOptions
    notices: list[str]


class _BeamParser(pipeline_options._BeamArgumentParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


class _Flag(NamedTuple):
    spelling: str
    dest: str
    runners: Set[RunnerType]


def _parse_flags(words: Sequence[str]) -> list[_Flag]:
    """Return the flags in `words`. Beam would drop an unknown one with a warning, or exit on a bad value."""
    parser = _BeamParser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    flags: dict[str, _Flag] = {}
    for options_class in PipelineOptions.__subclasses__():
        options_class._add_argparse_args(parser)
        class_runners = _RUNNERS_BY_CLASS.get(options_class.__name__, _ALL)
        for spelling, action in parser._option_string_actions.items():
            runners = _RUNNERS_BY_OPTION.get(action.dest, class_runners)
            flags.setdefault(spelling, _Flag(spelling, action.dest, runners))
    if unknown := parser.parse_known_args(words)[1]:
        raise UsageError(f"unknown option {unknown[0]}")
    return [flags[spelling] for word in words if (spelling := word.partition("=")[0]) in flags]


def _make_unsupported_flag_error(flag: _Flag, runner: RunnerType) -> UsageError:
    if not flag.runners:
        return UsageError(f"{flag.spelling} has no effect on a tfr-beam job; remove it")
    if flag.dest in ("dry_run", "template_location"):
        return UsageError(
            f"only Dataflow takes {flag.spelling}, and {runner} would run the job; "
            "to see what it would do, use --check"
        )
    supported = " or ".join(member for member in RunnerType if member in flag.runners)
    remedy = f"remove it, or use --runner {supported}"
    if flag.dest in ("num_workers", "direct_num_workers") and runner in _DATAFLOW | _FLINK:
        remedy = f"use {'--num_workers' if runner in _DATAFLOW else '--parallelism'}"
    return UsageError(f"{flag.spelling} has no effect on {runner}; {remedy}")


def _check_flags_apply(flags: Sequence[_Flag], runner: RunnerType) -> list[str]:
    """Raise UsageError for a flag that `runner` ignores, and return the notices for the tolerated ones."""
    ignored = [flag for flag in flags if runner not in flag.runners]
    for flag in ignored:
        if flag.dest not in _DATAFLOW_SETTINGS:
            raise _make_unsupported_flag_error(flag, runner)
    return [f"{flag.spelling} applies only to DataflowRunner, and this job uses {runner}" for flag in ignored]


def _compute_local_worker_count(options: PipelineOptions, flags: Sequence[_Flag]) -> int:
    worker_options = options.view_as(WorkerOptions)
    worker_count, max_count = worker_options.num_workers, worker_options.max_num_workers
    for name, value in (("num_workers", worker_count), ("max_num_workers", max_count)):
        if value is not None and value < 1:
            raise UsageError(f"--{name} must be at least 1, not {value}")
    if any(flag.dest == "direct_num_workers" for flag in flags):
        if (direct_count := options.view_as(DirectOptions).direct_num_workers) < 0:
            raise UsageError("--direct_num_workers cannot be negative; 0 gives one for each core")
        if worker_count not in (None, direct_count):
            raise UsageError("--num_workers and --direct_num_workers differ; give only one")
        worker_count = direct_count
    if worker_count and max_count and worker_count > max_count:
        raise UsageError(f"{worker_count} workers exceed --max_num_workers={max_count}")
    return int(worker_count or min(core_count(), max_count or core_count()))


def _check_dataflow_options(options: PipelineOptions) -> None:
    cloud = options.view_as(GoogleCloudOptions)
    required = {
        "project": cloud.project,
        "region": cloud.region,
        "temp_location": cloud.temp_location or cloud.staging_location,
    }
    if missing := [f"--{name}" for name, value in required.items() if not value]:
        raise UsageError(f"Dataflow needs {' and '.join(missing)}")


def parse_beam_options(words: Sequence[str]) -> ParsedOptions:
    """Parse and validate a job's Beam flags.

    Args:
        words: The command line's Beam flags and their values.

    Returns:
        The options, which default to FnApiRunner with one worker per core, and any notices.

    Raises:
        UsageError: A flag is unknown, invalid, missing, or has no effect on the chosen runner.
    """
    flags, options = _parse_flags(words), PipelineOptions(list(words))
    standard = options.view_as(StandardOptions)
    standard.runner = standard.runner or RunnerType.FN_API.value
    check_runner_supported(standard.runner)
    runner = get_runner_type(options)
    notices = _check_flags_apply(flags, runner) if runner else []
    if runner is RunnerType.DATAFLOW:
        _check_dataflow_options(options)
    else:
        options.view_as(DirectOptions).direct_num_workers = _compute_local_worker_count(options, flags)
    prism_location = options.view_as(PrismRunnerOptions).prism_location or ""
    is_local_prism = runner is RunnerType.PRISM and prism_location and "://" not in prism_location
    if is_local_prism and not os.path.exists(prism_location):
        raise UsageError(f"--prism_location {prism_location} is not a file")
    return ParsedOptions(options, notices)
