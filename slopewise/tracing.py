"""Advice for a function that JAX can't trace."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

_TRACING_ERRORS = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


@contextmanager
def tracing(subject: str) -> Iterator[None]:
    """JAX's own messages are about its tracers. These say what to change."""
    try:
        yield
    except (*_TRACING_ERRORS, TypeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, _TRACING_ERRORS) else error
        if isinstance(cause, jax.errors.TracerBoolConversionError | jax.errors.NonConcreteBooleanIndexError):
            remedy = "In place of `if`, max() or a boolean index, use jnp.where or jnp.maximum."
        elif isinstance(cause, _TRACING_ERRORS):
            remedy = (
                "Import jax.numpy as jnp, and write jnp.exp for np.exp or math.exp, and so on. For SciPy use "
                "jax.scipy, and leave out float() and int()."
            )
        elif "immutable" in str(error):
            remedy = "In place of a[i] = b, write a = a.at[i].set(b), or use jnp.where."
        else:
            raise
        raise ValueError(f"{subject} must be written in JAX, not plain NumPy or Python. {remedy}") from error
