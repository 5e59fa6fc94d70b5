"""What flows through a pipeline, and the stages that work on it."""
