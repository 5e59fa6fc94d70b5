"""Zones and lines: where they are, who is in them, and the counts."""
