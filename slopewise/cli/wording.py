"""The library's advice, with flags in place of Python's options."""

import re
from functools import lru_cache

_FLAGS = {
    r"read the table with ": "give ",
    r"priors=\{'([^']+)': dist\.(\w+\([^()]*\))\}": r"--prior '\1=\2'",
    r"\b(scatter|nonneg)=True": r"--\1",
    r"\bsymmetric=True": "--symmetric",
    r"\bx_model=": "--x-model ",
    r"\bnear_zero=": "--near-zero ",
    r"\b(method|outliers|components|missing|decimal|sheet|skip|names|seed)=(?=['\"\d])": r"--\1 ",
    r"\bnames=": "--names",
    r"\bheader=False": "--no-header",
    r"(--(?:method|outliers|x-model|near-zero) )'(\w+)'": r"\1\2",
    r"\bsw\.line with x of shape \(n, k\)": "--x with several columns",
    r"\bsw\.polynomial\b": "--degree",
    r"\bsw\.linear\b": "--design",
    r"summary\(\) has": "--json has",
}


@lru_cache(256)
def in_flags(advice: str) -> str:
    for pattern, replacement in _FLAGS.items():
        advice = re.sub(pattern, replacement, advice)
    return advice
