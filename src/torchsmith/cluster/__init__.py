"""Bundles, Slurm, shards and the shared cache's upkeep."""
