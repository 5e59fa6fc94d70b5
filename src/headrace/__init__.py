"""Streaming video inference for Python, on any OpenCL device."""
