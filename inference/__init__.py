"""How draws are made and judged. Engines take a model, and return arrays and diagnostics."""
