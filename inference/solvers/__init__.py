"""Weighted least squares within bounds, for the engines to build on.

`least_squares` states the problem. With a few coefficients, `unrolled` solves it in compiled arithmetic. With
many, `shared` serves many y that have one design, and `stacked` serves problems that each have their own weights.
"""
