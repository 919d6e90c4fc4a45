"""A scene model across a raster of any size. Overlapping windows share their encoding."""
