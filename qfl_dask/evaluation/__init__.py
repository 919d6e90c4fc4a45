"""Splits, metrics and experiments."""
