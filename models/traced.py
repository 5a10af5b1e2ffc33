"""A user's function, recorded as the operations that it performs."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from secrets import token_bytes
from typing import Any, Self

import jax
import numpy as np

from slopewise.models.degree import Degree, degrees
from slopewise.models.finite_derivatives import bind_with_finite_derivative
from slopewise.models.jaxpr import Rule, bind_equation, evaluate_jaxpr, iterate_equations, iterate_literals
from slopewise.models.numerics import Array, float64
from slopewise.models.threads import handlers_lock

FACTORISATIONS = {"cholesky", "triangular_solve", "lu", "qr", "geqrf", "svd", "eigh", "eig"}
PERIODIC_PRIMITIVES = {"sin", "cos", "tan", "rem", "floor", "ceil", "round", "complex"}

# A trace that calls another records its plain operations. Derivatives are guarded once, when the outer one is called.
_is_recording = ContextVar("is_recording", default=False)


class Code:
    """Equal for the same operations and derivatives, so that a function on new data compiles nothing.

    JAX differentiates a custom VJP only in reverse mode, and a `while_loop` only in forward mode.
    """

    def __init__(self, jaxpr: Any, outputs: Any) -> None:
        self.jaxpr, self.outputs = jaxpr, outputs
        self.primitives = {equation.primitive.name for equation in iterate_equations(jaxpr)}
        self.factorises = bool(self.primitives & FACTORISATIONS)
        self.may_oscillate = bool(self.primitives & PERIODIC_PRIMITIVES)
        self.is_reverse_only = any(name.startswith("custom_vjp") for name in self.primitives)
        self.is_forward_only = "while" in self.primitives and not self.is_reverse_only

    @cached_property
    def _key(self) -> bytes:
        """A callback is Python that no trace shows, so code with one equals no other."""
        if any("callback" in name for name in self.primitives):
            return token_bytes(16)
        equations = list(iterate_equations(self.jaxpr))
        try:
            custom = (each for each in equations if each.primitive.name.startswith(("custom_jvp", "custom_vjp")))
            rules = list(map(_hash_derivative_rule, custom))
        except Exception:  # a user's rule may raise anything, and is reported where a derivative is needed
            return token_bytes(16)
        return sha256(b"".join([_hash_jaxpr(self.jaxpr), str(self.outputs).encode(), *rules])).digest()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._key == other._key


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Traced:
    """`constants` are copies of the arrays that it closed over, so no later change to a global variable reaches it."""

    code: Code = field(metadata={"static": True})
    constants: list[Array]
    origin: Hidden[tuple[Callable[..., Any], tuple[Array, ...]]]

    @classmethod
    def of(cls, function: Callable[..., Any], *examples: Array) -> Self:
        with float64(), handlers_lock, _is_recording.set(True):
            # JAX would remember the function by identity, and with it the values that its globals had.
            closed, shapes = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*examples)
        constants = [each if is_key(each) else np.array(each) for each in closed.consts]
        return cls(Code(closed.jaxpr, jax.tree.structure(shapes)), constants, Hidden((function, examples)))

    def __reduce__(self) -> tuple[Any, ...]:
        """JAX's record does not pickle, so another process makes it again."""
        return _traced_again, (*self.origin.value, self.fingerprint())

    def fingerprint(self) -> bytes:
        """Of the operations and numbers, in any order: each process lists a distribution's parts in its own."""
        steps = list(iterate_equations(self.code.jaxpr))
        options = ((step, [each for each in step.params.items() if type(each[1]) in (int, float)]) for step in steps)
        operations = (f"{step.primitive.name}{sorted(own)}".encode() for step, own in options)
        parts = sorted([*operations, *map(_as_bytes, [*iterate_literals(steps), *self.constants])])
        return sha256(b"".join(parts)).digest()

    @property
    def numeric_constants(self) -> list[Array]:
        return [each for each in self.constants if not is_key(each)]

    def __call__(self, *arguments: Array) -> Any:
        """For compiled code."""
        return self.evaluate(bind_equation if _is_recording.get() else bind_with_finite_derivative, *arguments)

    def evaluate(self, rule: Rule, *arguments: Array) -> Any:
        """Call the function with `rule` in place of each operation."""
        outputs = evaluate_jaxpr(self.code.jaxpr, [*self.constants, *arguments], rule)
        return jax.tree.unflatten(self.code.outputs, outputs)

    def degrees(self, is_variable: Array = True) -> Any:
        """Each output's `Degree` in the first argument, or in those of its elements that `is_variable` selects."""
        others = [Degree.CONSTANT] * (len(self.code.jaxpr.invars) - 1)
        return jax.tree.unflatten(self.code.outputs, degrees(self.code.jaxpr, [np.asarray(is_variable, int), *others]))


@dataclass(frozen=True)
class Hidden[T]:
    """A part of a model that compiled code does not see."""

    value: T


jax.tree_util.register_pytree_node(Hidden, lambda _: ((), None), lambda *_: Hidden(None))


def _traced_again(function: Callable[..., Any], examples: tuple[Array, ...], fingerprint: bytes) -> Traced:
    traced = Traced.of(function, *examples)
    if traced.fingerprint() != fingerprint:
        raise ValueError(
            "The model's function does something else on the worker. A variable that it uses may have changed since "
            "the model was made, as a loop's does: bind it with functools.partial. Or JAX's version differs there."
        )
    return traced


def _hash_jaxpr(jaxpr: Any) -> bytes:
    """The printed form omits embedded arrays and rounds numbers, so those are hashed separately."""
    literals = iterate_literals(list(iterate_equations(jaxpr)))
    return sha256(b"".join([str(jaxpr).encode(), *map(_as_bytes, literals)])).digest()


def _hash_derivative_rule(equation: Any) -> bytes:
    """A custom rule appears in a trace only by name, so its derivative is traced too."""
    variables = equation.invars
    indices = [
        index
        for index in range(equation.params["num_consts"], len(variables))
        if jax.numpy.issubdtype(variables[index].aval.dtype, np.inexact)
    ]

    def differentiate(*inputs: Array) -> Any:
        def bind_operands(*operands: Array) -> list[Array]:
            replaced = dict(enumerate(inputs)) | dict(zip(indices, operands, strict=True))
            return bind_equation(equation, list(replaced.values()))

        operands = [inputs[index] for index in indices]
        if equation.primitive.name.startswith("custom_jvp"):
            return jax.jvp(bind_operands, operands, operands)
        outputs, transpose = jax.vjp(bind_operands, *operands)
        return transpose(outputs)

    with float64():
        closed = jax.make_jaxpr(differentiate)(*(each.aval for each in variables))
    return b"".join([_hash_jaxpr(closed.jaxpr), *map(_as_bytes, closed.consts)])


def _as_bytes(value: Any) -> bytes:
    return np.asarray(jax.random.key_data(value) if is_key(value) else value).tobytes()


def is_key(value: Any) -> bool:
    return jax.numpy.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
