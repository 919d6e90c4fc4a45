"""Features that turn with the image, pooled so that the descriptor does not.

A *group* here is an array (16, n, n): how 8 turns by 45°, then the same 8 after a flip, act on
vectors of n values. Its *generators* are the turn by 45° and the flip. Planes are float32
(channel, y, x). NaN is nodata.
"""
