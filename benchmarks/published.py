"""Published scaling relations, fitted with the default method."""

import numpy as np
import reference

import slopewise as sw
from slopewise import text


def models():
    hogg = sw.datasets.hogg2010()
    return {
        "Tully-Fisher": sw.line(**reference.tully_fisher(), x_model="orthogonal", scatter=True),
        "Planck clusters": sw.line(**reference.planck_clusters(), scatter=True),
        "McConnell & Ma": sw.line(**reference.mcconnell_ma(), scatter=True),
        "Hogg": sw.line(hogg.x, hogg.y, hogg.yerr, outliers="mixture"),
        "Black holes": sw.line(**reference.black_holes(), scatter=True),
        "X-ray binaries": sw.line(**reference.x_ray_binaries(), scatter=True),
    }


if __name__ == "__main__":
    york = sw.best_fit(sw.line(**reference.pearson_york(), x_model="york"))
    print("Pearson-York", dict(york), np.diag(york.cov) ** 0.5, york.chi2 / york.dof)
    for name, model in models().items():
        fit = sw.fit(model, seed=1)
        estimates = [f"{each} {text.plus_minus(*fit.estimate(each))}" for each in model.plain.names]
        print(name, model, *estimates, f"best slope {fit.best['slope']:.4f}", f"converged {fit.converged}", sep=" | ")
