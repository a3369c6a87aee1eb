"""How BigQuery spells a table's name, and what a load may do to the rows that are there."""

TABLE_PATTERN = r"(([-a-z0-9.]+:)?[-a-zA-Z0-9_]+[:.])?[A-Za-z0-9_]+\.[^.:/$?#%]+"
DISPOSITIONS = ("WRITE_EMPTY", "WRITE_APPEND", "WRITE_TRUNCATE", "WRITE_TRUNCATE_DATA")
EMPTY, APPEND, TRUNCATE, TRUNCATE_DATA = DISPOSITIONS
