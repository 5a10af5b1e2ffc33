"""A covariance from a file."""

import re
from io import BytesIO
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from slopewise.tables.reading import Source, blaming, content_of, read_table


def read_covariance(source: Source) -> NDArray[np.float64]:
    """A .npy array, a FITS image, or a table. One column holds the rows in turn, after their number if need be."""
    with blaming(source):
        content = content_of(source)
        if content.startswith(b"\x93NUMPY"):
            return np.load(BytesIO(content), allow_pickle=False).astype(np.float64)
        if content.startswith(b"SIMPLE  ="):
            from astropy.io import fits

            if (image := fits.getdata(BytesIO(content))).dtype.names is None:
                return image.astype(np.float64)
    named = BytesIO(content)
    named.name = str(source)
    # No variance is zero, so such a line is the header that pandas writes.
    table = read_table(named, skip=int(bool(re.match(rb"0[,;\t ]1\b", content))))
    with blaming(source):
        # A matrix that pandas or a spreadsheet saved may have a label before each row.
        values = table.iloc[:, int(table.shape[1] == len(table) + 1) :].to_numpy(np.float64)
        if 1 not in values.shape:
            return values
        n = isqrt(values.size)
        if values.size != n * n and not (values.size == n * n + 1 and values[0, 0] == n):
            raise ValueError(f"It lists {values.size:,} values, which do not make a square matrix.")
        return values.ravel()[-n * n :].reshape(n, n)
