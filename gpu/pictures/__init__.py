"""The preprocessing kernel, and the way that pictures take to it."""
