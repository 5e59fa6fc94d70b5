"""The steps that a frame takes between admission and its result."""
