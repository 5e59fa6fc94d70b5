"""A network, with how to feed it and how to read its outputs."""
