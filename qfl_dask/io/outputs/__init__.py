"""Outputs that appear whole or not at all, from jobs that resume."""
