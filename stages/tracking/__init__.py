"""Gives each object in a stream a lasting id, by its motion and if need be by its appearance."""
