"""Decides whether an operation uses its CPU rewrite or the plain `lax` form."""

from contextlib import AbstractContextManager

import jax

# A JAX context is part of `jit`'s cache key, so switching it retraces.
_plain = jax.make_user_context(default_value=False)


def plain_operations() -> AbstractContextManager[None]:
    """Selects the plain `lax` operations inside a `with` block.

    They are slower on CPU, but allow forward-mode differentiation (`jax.jvp`), which the
    rewrites' custom gradients rule out.
    """
    return _plain(True)


def use_cpu_rewrites() -> bool:
    """Accelerators keep the plain operations, which XLA hands to cuDNN."""
    return not _plain.value and jax.default_backend() == "cpu"
