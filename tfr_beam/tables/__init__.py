"""Reading tables and images, to make Examples of them.

A source is read in three steps. Each part of it is surveyed; one step settles the columns and their types
from all the surveys; and then each part is read as batches with those types.
"""
