"""Figures for live streams, faults and embedding. Run each from the repository's root, with `python -m`."""
