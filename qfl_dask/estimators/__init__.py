"""scikit-learn estimators on tables. They know nothing of images, rasters or files."""
