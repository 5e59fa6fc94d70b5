"""A graph placed on backends and cut into subgraphs, and how it is run and timed."""
