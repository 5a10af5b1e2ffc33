"""The global search of a curve's or a NumPyro model's posterior. `posterior.py` is the entry point."""
