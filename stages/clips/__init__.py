"""Clips around events, from a source's own packets."""
