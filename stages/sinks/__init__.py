"""Files that are written from results."""
