"""Starts local-bigquery, in its own environment, without letting DuckDB download anything.

The emulator treats WRITE_TRUNCATE_DATA as WRITE_TRUNCATE, and keeps a table's protections under both. The
wrapper here gives each the effect that BigQuery documents.
"""

import duckdb

_connect = duckdb.connect


def connect(*arguments, config=None, **options):
    config = dict(config or {}, autoinstall_known_extensions=False)
    time_zone = config.pop("TimeZone", None)  # As a setting at connection, it would fetch an extension.
    connection = _connect(*arguments, config=config, **options)
    if time_zone:
        connection.execute(f"SET GLOBAL TimeZone = '{time_zone}'")
    return connection


def patch_truncating_dispositions():
    from local_bigquery.catalog import metadata, tables
    from local_bigquery.models import RowAccessPolicy, Table

    original_write = tables.write

    def write(cursor, query, parameters, reference, config, *arguments, **options):
        if config.writeDisposition == "WRITE_TRUNCATE_DATA":
            if tables.exists(*reference):
                cursor.execute(f"DELETE FROM {tables.name(*reference)}")
            config = config.replace(writeDisposition="WRITE_APPEND")
        elif config.writeDisposition == "WRITE_TRUNCATE" and (stored := metadata.load(Table, *reference)):
            metadata.delete(RowAccessPolicy, *reference)
            tables.record(*reference, stored.replace(schema=None, tableConstraints=None))
        return original_write(cursor, query, parameters, reference, config, *arguments, **options)

    tables.write = write


if __name__ == "__main__":
    duckdb.connect = connect
    from local_bigquery.cli import main

    patch_truncating_dispositions()
    main()
