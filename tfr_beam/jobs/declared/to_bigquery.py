"""The options of the to-bigquery job."""

from tfr_beam.formats.bigquery_terms import DISPOSITIONS, EMPTY, TABLE_PATTERN
from tfr_beam.jobs import options
from tfr_beam.jobs.options import GCS_PATH, Option

EXAMPLE = "--input gs://bucket/train/ --table my-project:dataset.table --write_disposition WRITE_APPEND"
OPTIONS = (
    *options.INPUTS,
    Option(
        "table",
        "TABLE",
        "project:dataset.table, or with dots. The dataset must exist.",
        required=True,
        pattern=TABLE_PATTERN,
        param_type="BIGQUERY_TABLE",
    ),
    options.choice(
        "write_disposition",
        DISPOSITIONS,
        "Default: WRITE_EMPTY, which refuses a table with rows. WRITE_TRUNCATE replaces the rows and the "
        "columns, and WRITE_TRUNCATE_DATA only the rows.",
        EMPTY,
    ),
    Option(
        "partition_by",
        "COLUMN[:UNIT]",
        "Partition by a date or timestamp: by hour, day (the default), month or year. "
        "Or by an integer, as COLUMN:START:END:STEP.",
    ),
    options.names("cluster_by", "Cluster by up to four columns."),
    Option(
        "staging_folder",
        "FOLDER",
        "Where Parquet is staged. Default: a gs:// --temp_location, else this machine's temporary folder.",
        pattern=GCS_PATH,
        param_type="GCS_WRITE_FOLDER",
    ),
    *options.DECODING,
    *options.CHOOSING,
    options.OVERWRITE.described("Replace an existing dead letter. For the table, see --write_disposition."),
    options.DEAD_LETTER,
    options.SPLITTABLE,
)
