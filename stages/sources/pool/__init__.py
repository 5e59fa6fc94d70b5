"""The pipeline's side of the pool of decode workers."""
