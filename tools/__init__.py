"""Tools for developing tfr_beam."""
