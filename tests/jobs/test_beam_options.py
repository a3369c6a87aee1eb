"""A job's Beam flags are applied or refused, and its summary reports the whole command's time."""

import re
import subprocess
import sys

import pytest
from apache_beam.options import pipeline_options
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions

from tests.support.data import numbered, write
from tfr_beam import UsageError
from tfr_beam.jobs import beam_options
from tfr_beam.jobs.beam_options import parse_beam_options

DATAFLOW = "--runner=DataflowRunner --project=p --region=r --temp_location=gs://b/t"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", 8),
        ("--num_workers 3", 3),
        ("--num_workers=3 --direct_num_workers=3", 3),
        ("--direct_num_workers=0", 8),
        ("--max_num_workers=5", 5),
        ("--max_num_workers=50", 8),
        ("--direct_num_workers=0 --max_num_workers=5", 5),
    ],
)
def test_parse_beam_options_local_run_sets_worker_count(monkeypatch, flags, expected):
    monkeypatch.setattr(beam_options, "core_count", lambda: 8)
    options = parse_beam_options(flags.split()).options
    assert options.view_as(DirectOptions).direct_num_workers == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--num_workers=0", "--num_workers must be at least 1"),
        ("--num_workers=2 --direct_num_workers=3", "differ"),
        ("--num_workers=4 --max_num_workers=3", "exceed --max_num_workers=3"),
        ("--machine_type n2-standard-8", "--machine_type has no effect on FnApiRunner.*DataflowRunner"),
        ("--dataflow_kms_key=k", "--dataflow_kms_key has no effect"),
        ("--flink_master=cluster:8081", "use --runner FlinkRunner"),
        ("--job_endpoint=cluster:8099", "--job_endpoint has no effect"),
        ("--requirements_file=r.txt", "--requirements_file has no effect"),
        ("--dataflow_job_file=job.json", "--dataflow_job_file has no effect"),
        ("--output_executable_path=job.jar", "--output_executable_path has no effect"),
        ("--runner=flink --num_workers=2", "use --parallelism"),
        ("--runner=FlinkRunner --sdk_container_image=x", "--sdk_container_image has no effect"),
        ("--runner=PrismRunner --direct_num_workers=2", "has no effect on PrismRunner"),
        ("--runner=DaskRunner", "drops branches"),
        (f"{DATAFLOW} --direct_num_workers=2", "use --num_workers"),
        (f"{DATAFLOW} --no_wait_until_finish", "no effect on a tfr-beam job"),
        (f"{DATAFLOW} --bigquery_endpoint=x", "no effect on a tfr-beam job"),
    ],
)
def test_parse_beam_options_ignored_flag_raises(flags, message):
    with pytest.raises(UsageError, match=message):
        parse_beam_options(flags.split())


@pytest.mark.parametrize(
    "flags",
    [
        "--project=p --temp_location=gs://b/t --hdfs_host=h --s3_region_name=r --experiments=e",
        f"{DATAFLOW} --num_workers=2 --machine_type=m --labels=a=b --extra_package=p.whl --dry_run=true",
        "--runner=FlinkRunner --parallelism=2 --job_endpoint=e --environment_type=DOCKER",
        "--runner=my.module.CustomRunner --machine_type=m",
    ],
)
def test_parse_beam_options_applicable_flags_give_no_notice(flags):
    assert parse_beam_options(flags.split()).notices == []


def test_parse_beam_options_dataflow_command_without_runner_gives_notices():
    notices = parse_beam_options([*DATAFLOW.split()[1:], "--service_account_email=w"]).notices
    assert [notice.split()[0] for notice in notices] == ["--region", "--service_account_email"]


def test_runner_tables_name_only_options_that_beam_has():
    assert set(beam_options._RUNNERS_BY_CLASS) <= set(vars(pipeline_options))
    assert set(beam_options._RUNNERS_BY_OPTION) <= set(PipelineOptions([]).get_all_options())


def test_summary_time_includes_imports(tmp_path):
    program = """if True:
        import sys, time
        from tfr_beam.cli.main import main
        start_time = time.monotonic()
        main("verify")
        print(time.monotonic() - start_time)
    """
    source = write(tmp_path / "in", numbered(3)[0])
    result = subprocess.run([sys.executable, "-c", program, source], capture_output=True, text=True)
    reported_seconds = float(re.search(r" in ([\d.]+) s", result.stderr)[1])
    assert reported_seconds == pytest.approx(float(result.stdout), rel=0.15)
