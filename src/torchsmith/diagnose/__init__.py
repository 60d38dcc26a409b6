"""Explains a failure from its log."""
