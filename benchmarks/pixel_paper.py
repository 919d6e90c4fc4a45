"""The paper's protocol, ten labels a class and ten draws, for each rotation and profile.

python benchmarks/pixel_paper.py [CUBE LABELS]      (default: Indian Pines)
"""

import sys

from qfl_dask import open_labels, open_raster
from qfl_dask.demo import indian_pines
from qfl_dask.evaluation.pixels import evaluate_pixels
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.pixels.training import preset_recipe


def main():
    cube_file, label_file = sys.argv[1:] or indian_pines()
    cube = open_raster(cube_file)
    labels = open_labels(label_file, like=cube)

    def report(title, recipe):
        result = evaluate_pixels([(cube, labels)], recipe, Protocol("random", 10, 10))
        names = "overall_accuracy", "average_accuracy", "kappa", "mean_member_accuracy", "diversity"
        figures = "  ".join(f"{name} {100 * result[name]['mean']:.2f}" for name in names)
        print(f"{title}: {figures}  (overall ± {100 * result['overall_accuracy']['std']:.2f})")
        return result

    for profile in "plain", "reconstruction":
        for rotation in "pca", "lpp", "lltsa", "npe", "mlpa":
            recipe = preset_recipe("paper", profile=profile, rotation=rotation)
            result = report(f"{profile}, {rotation}", recipe)
        for name, measures in result["baselines"].items():
            print(f"{profile}, {name}: {100 * measures['overall_accuracy']['mean']:.2f}")


if __name__ == "__main__":
    main()
