"""What bounds a step: its matrix products, and the rate of a large product alone."""

import functools
import math
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr


def product_flops(function: Callable, *args: Any) -> int:
    """Two for each multiplication in a matrix product whose result `function` needs."""
    program = jax.make_jaxpr(function)(*args).jaxpr
    return _count(dce_jaxpr(program, [True] * len(program.outvars))[0])


def _count(program: Jaxpr) -> int:
    total = 0
    for equation in program.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left, result = (v.aval.shape for v in (equation.invars[0], equation.outvars[0]))  # type: ignore[attr-defined]
            total += 2 * math.prod(result) * math.prod(left[axis] for axis in summed)
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        total += repeats * sum(map(_count, jaxprs_in_params(equation.params)))
    return total


def product_rate(dtype: str) -> float:
    """FLOP/s, at the best of ten runs."""
    size = 1536 if jax.default_backend() == "cpu" else 8192
    square = jnp.ones((size, size), dtype)
    product = functools.partial(jax.jit(jnp.matmul), square, square)
    seconds = timeit.repeat(lambda: product().block_until_ready(), number=1, repeat=10)
    return 2 * size**3 / min(seconds)
