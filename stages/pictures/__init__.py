"""Pictures, and the mapping between their pixels and a model's input."""
