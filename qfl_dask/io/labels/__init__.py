"""Labels as users have them: rasters, vectors and tables."""
