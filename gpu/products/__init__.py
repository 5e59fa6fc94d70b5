"""Convolutions and matrix products: one description of the work, and a kernel family for each device."""
