"""The figures that the papers give, in percent."""

from collections.abc import Mapping
from typing import Any

from qfl_dask.reports.accuracy import percent

# Risojević and Babić, Tables I and II; and the points of Figure 2 that the text names.
WHITENED = {
    "ucmerced": {"QPCA": "91.52 ± 0.90", "RGB PCA": "89.90 ± 0.80"},
    "stl10": {"QPCA": "60.77 ± 0.55", "RGB PCA": "60.75 ± 0.52"},
}
REDUCED = {("ucmerced", "QPCA", 4): "88", ("ucmerced", "QPCA", 20): "91"}

# Xia and others, Tables 1 to 3. Table 3 swaps LPP and LLTSA against Table 1, which is followed.
BASELINES = {
    "Spectrum": "Spectrum",
    "SpectralGradient": "Gradient",
    "MorphologicalProfile": "Profile",
    "concatenated": "Concatenated",
    "parallel": "Parallel",
}
ROTATIONS = ("PCA", "LPP", "LLTSA", "NPE", "MLPA")

_INDIAN_PINES = {
    "overall_accuracy": "39.96 30.23 71.40 67.46 53.15 76.28 76.78 77.71 76.78 79.40",
    "average_accuracy": "52.54 45.26 80.74 77.15 66.73 85.46 85.65 86.26 85.60 87.31",
    "kappa": "33.70 23.77 68.01 63.65 48.15 73.40 73.86 74.90 73.90 76.83",
    "mean_member_accuracy": "68.71 68.87 69.01 68.52 70.47",
    "diversity": "51 51 53 52 54",
    "1": "71.67 67.04 89.63 88.70 89.63 92.78 93.89 92.41 93.52 95.74",
    "2": "27.75 20.31 62.20 57.36 64.27 64.06 65.70 68.69 67.79 66.70",
    "3": "26.86 26.75 63.25 58.05 52.88 71.13 70.25 68.74 70.29 75.22",
    "4": "36.41 41.28 84.10 72.22 62.35 89.79 93.63 93.68 91.58 94.02",
    "5": "55.79 39.13 83.32 74.97 77.18 83.58 82.31 82.07 80.10 84.39",
    "6": "44.94 46.93 76.12 73.43 67.82 89.29 82.85 88.30 82.05 82.30",
    "7": "75.77 79.62 92.69 94.23 88.46 97.69 99.23 99.62 98.08 98.08",
    "8": "52.35 44.81 89.65 87.71 66.99 96.50 98.20 98.75 99.02 98.73",
    "9": "83.00 82.00 95.50 93.00 94.50 100.00 98.50 99.50 100.00 99.50",
    "10": "34.16 23.26 68.21 60.96 42.60 74.40 72.13 73.14 71.67 76.25",
    "11": "28.58 16.34 64.04 62.22 29.57 64.47 68.60 70.27 66.97 73.15",
    "12": "17.67 20.59 73.66 68.29 26.47 65.60 66.14 66.27 71.21 70.33",
    "13": "82.97 58.54 91.37 91.60 87.74 96.13 98.58 99.20 99.01 99.10",
    "14": "72.70 46.29 74.38 71.40 70.73 90.53 88.65 86.17 89.68 90.53",
    "15": "37.39 35.47 87.21 85.08 51.79 92.82 95.24 96.05 92.08 95.71",
    "16": "92.63 75.79 96.42 95.16 94.63 98.53 96.53 97.26 96.63 97.16",
}
_SALINAS = {
    "overall_accuracy": "73.94 68.71 82.40 75.69 81.64 87.19 89.56 88.41 88.19 91.87",
    "average_accuracy": "83.78 76.58 90.18 83.13 87.80 92.21 94.08 93.42 92.96 95.49",
    "kappa": "71.90 66.62 80.28 75.18 79.29 86.51 88.48 87.87 86.77 91.22",
}


def pixel_figures(data_set: str, measure: str) -> dict[str, str]:
    """Each method's published figure for a key of an evaluation's JSON, or a class's number."""
    row = {"indian-pines": _INDIAN_PINES, "salinas": _SALINAS}[data_set].get(measure, "").split()
    return dict(zip([*BASELINES.values(), *ROTATIONS][::-1], row[::-1], strict=False))


def beside(ours: Mapping[str, Any] | None, theirs: str | None) -> str:
    return percent(ours, "") + (f" [{theirs}]" if theirs else "")


NOT_ALIKE = (
    "These are NOT the paper's data or settings, so its figures cannot be compared with ours."
)
KEY = "Figures are in percent, ± any deviation between repeats. The paper's are in [brackets]."
