"""Tensors, ops, importers, passes and backends. Knows nothing of trio or OpenCL."""
