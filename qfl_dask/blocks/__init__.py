"""Dask building blocks that the methods share: windows, reductions, writes and progress."""
