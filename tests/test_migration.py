"""The recipes in docs/migration.md give the other packages' numbers."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import slopewise as sw

PAGE = (Path(__file__).parents[1] / "docs" / "migration.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("index", "has_sigma", "is_absolute"), [(0, True, True), (1, True, False), (2, False, False)])
def test_curve_fit_recipes(hogg, index, has_sigma, is_absolute):
    x, y, yerr = hogg
    recipes = re.findall(r"```python\n(.*?)```", PAGE.partition("## `curve_fit`")[2], re.DOTALL)
    namespace = {"sw": sw, "x": x, "y": y, "yerr": yerr}
    exec(recipes[index], namespace)
    popt, pcov = curve_fit(
        lambda x, a, b: a * x + b, x, y, sigma=yerr if has_sigma else None, absolute_sigma=is_absolute
    )
    np.testing.assert_allclose(namespace["popt"], popt, rtol=1e-5)
    np.testing.assert_allclose(namespace["pcov"], pcov, rtol=1e-5)


@pytest.mark.parametrize("container", [np.asarray, pd.Series])
@pytest.mark.parametrize("dtype", [bool, int, np.int8, np.uint8])
def test_linmix_detection_flags_may_be_integers(hogg, container, dtype):
    is_detected = hogg[1] > 300
    model = sw.line(*hogg, limits=~container(is_detected.astype(dtype)))
    np.testing.assert_array_equal(model.effects.sides, np.where(is_detected, 0, 1))


def test_minus_one_alone_is_not_a_flag(hogg):
    for limits in (np.full(16, -1), np.arange(16) % 3 - 1):
        with pytest.raises(ValueError, match="limits is -1"):
            sw.line(*hogg, limits=limits)
