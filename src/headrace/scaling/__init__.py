"""Share streams among replicas of a pipeline, on several devices or on a Ray cluster."""
