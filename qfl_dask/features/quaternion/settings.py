"""The name under which `reproduce_paper` imports the paper's extractor."""

from qfl_dask.features.quaternion.extractors import QuaternionFeatures

Settings = QuaternionFeatures
