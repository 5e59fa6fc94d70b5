"""The measurements behind `headrace bench`."""
