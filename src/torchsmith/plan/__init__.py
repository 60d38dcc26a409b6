"""Chooses how to build, or refuses. Pure: no files, no network."""
