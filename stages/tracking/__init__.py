"""Gives each object in a stream a lasting id, after ByteTrack (Zhang et al., 2022) but in seconds."""
