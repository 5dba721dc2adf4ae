"""The process's allocator, threads and compilation cache. Importing drjax changes none of them."""

import ctypes
import os
import platform
from pathlib import Path

import jax

_GLIBC = platform.libc_ver()[0] == "glibc"
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MOST_COMPILED_BYTES = 2_000_000_000
# Each holds a native photo and its maps, which can be most of a gigabyte.
_MOST_PHOTOS_AT_ONCE = 8


def keep_freed_memory() -> None:
    """Stops glibc from returning large buffers to the system.

    XLA frees its scratch memory after every call, and faulting those pages in again can take a
    fifth of a training step. The heap can fragment, so this is not for steps of many gigabytes.
    """
    if _GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            mallopt(option, value)


def return_freed_memory() -> None:
    """Hands back what glibc holds unused, which after compiling a step is most of a gigabyte."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def photo_threads(on_cpu: int) -> int:
    """Returns how many photos to work on at once. An accelerator leaves the cores free for more."""
    if jax.default_backend() == "cpu":
        return on_cpu
    return max(on_cpu, min(os.process_cpu_count() or 1, _MOST_PHOTOS_AT_ONCE))


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has already placed it."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # The standard says to ignore a path that is empty or relative.
        caches = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (caches if caches.is_absolute() else Path.home() / ".cache") / "drjax" / "jax"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_COMPILED_BYTES)
