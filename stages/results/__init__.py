"""What a model found, as frozen values and as plain data."""
