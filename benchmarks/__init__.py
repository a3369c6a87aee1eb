"""Benchmarks of tfr_beam beside its peers. `make bench` and `make sweep` run them."""
