"""How well ids hold, beside other trackers."""
