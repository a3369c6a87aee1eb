"""Holding records to a schema's domains, presence and value counts.

`rules` reads them from a schema, `checker` counts what breaks them in a block, and `tally` adds those
counts up and puts them into words. `absence` reports the features that no record has.
"""
