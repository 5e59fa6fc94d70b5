"""Heads turn a network's outputs into findings."""
