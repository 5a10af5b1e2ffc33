"""Engines for a curve, or for someone's own NumPyro model. Either may be nonlinear, and have several peaks."""
