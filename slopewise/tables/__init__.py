"""Tables from files. Nothing here loads JAX, which takes longer than reading a million rows."""
