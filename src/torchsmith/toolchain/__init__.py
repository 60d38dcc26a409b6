"""Compilers, CUDA, Python and the variables that a build sees."""
