"""Layers composed from the core ops, shared by the importers and the builder.

Each is a function `f(writer, x, ...)`. Spatial layers take [N, C, *spatial]; axes may be negative.
"""
