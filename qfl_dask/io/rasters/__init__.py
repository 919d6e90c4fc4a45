"""Rasters in any format, as lazy (band, y, x) arrays on a grid."""
