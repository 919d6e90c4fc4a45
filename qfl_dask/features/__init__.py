"""Feature extractors: each has `fit` and `transform`, and gives lazy, named features."""
