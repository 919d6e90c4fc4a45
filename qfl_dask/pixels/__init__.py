"""Pixel classification with rotation ensembles over several kinds of feature (Xia and others)."""
