"""Decides whether an operation uses its CPU rewrite or the plain `lax` form."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import jax
from jaxtyping import Array

# A JAX context is part of `jit`'s cache key, so switching it retraces.
_plain = jax.make_user_context(default_value=False)


def plain_operations() -> AbstractContextManager[None]:
    """Selects the plain `lax` operations inside a `with` block, on this thread.

    They are slower on CPU, but allow forward-mode differentiation (`jax.jvp`), which the
    rewrites' custom gradients rule out.
    """
    return _plain(True)


def use_cpu_rewrites() -> bool:
    """Accelerators keep the plain operations, which XLA hands to cuDNN."""
    return not _plain.value and jax.default_backend() == "cpu"


def is_split(batch: int) -> bool:
    """Says whether a batch may lie on several devices, where a loop would gather it on each."""
    return batch > 1 and jax.device_count() > 1


def with_gradient_of(
    twin: Callable[..., Array], function: Callable[..., Array]
) -> Callable[..., Array]:
    """Returns `function`, differentiated as an equal `twin` whose gradient is faster."""
    combined = jax.custom_vjp(function)
    combined.defvjp(
        lambda *inputs: (function(*inputs), inputs),
        lambda inputs, cotangent: jax.vjp(twin, *inputs)[1](cotangent),
    )
    return combined
