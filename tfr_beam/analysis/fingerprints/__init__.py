"""Finding equal records by 128-bit fingerprints, for deduplication and for comparing two sets.

1. Readers give a row for each record: its fingerprint and its position. Rows are spilled to files by bucket.
2. A task for each range of buckets groups equal fingerprints, and spills marks: the positions of interest.
3. A second read of the input looks each record up among the marks.
"""
