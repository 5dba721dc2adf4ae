"""Several processes that run one command, through `jax.distributed`.

With a single process, every function here does the obvious thing. With several, all must call
`gather` and `wait` in the same order.
"""

import logging
import os
import pickle
import zlib
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from drjax.errors import DrjaxError

_log = logging.getLogger(__name__)
# How long a process may be silent before the others give it up.
_HEARTBEAT_SECONDS = 30


def join(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Joins the processes given here, or else the tasks of a Slurm step. Call it before JAX runs.

    Args:
        coordinator: `host:port` of process 0, which listens there.
        processes: their number. 1 works alone, even under Slurm.
    """
    is_slurm = "SLURM_STEP_NODELIST" in os.environ and int(os.environ.get("SLURM_NTASKS", 1)) > 1
    given = [value is not None for value in (coordinator, processes, process_id)]
    if processes == 1 or not (is_slurm or any(given)):
        return
    if not is_slurm and not (all(given) and (process_id or 0) < (processes or 0)):
        raise DrjaxError(
            "Several processes each need --coordinator=HOST:PORT, --processes=N and their own "
            "--process_id, from 0 to N - 1."
        )
    _log.info("Waiting for the other processes. To work alone, add --processes=1.")
    # That service would take SIGTERM from the training loop.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        # JAX would listen on every interface, though loopback was asked for.
        coordinator_bind_address=coordinator if _is_loopback(coordinator or "") else None,
    )


def is_main() -> bool:
    """Says whether this process writes what exists once: logs, bundles, tables and reports."""
    return jax.process_index() == 0


def share[Value](items: Sequence[Value]) -> Sequence[Value]:
    """Returns this process's run of the items. In the order of `gather`, they join up again."""
    index, count = jax.process_index(), jax.process_count()
    return items[len(items) * index // count : len(items) * (index + 1) // count]


def gather[Value](value: Value) -> list[Value]:
    """Returns each process's value, on every process."""
    if jax.process_count() == 1:
        return [value]
    content = np.frombuffer(zlib.compress(pickle.dumps(value), 1), np.uint8)
    # A few lengths, since each is compiled. zlib ignores what follows its stream.
    length = multihost_utils.process_allgather(np.int32(1 << content.size.bit_length())).max()
    rows = multihost_utils.process_allgather(np.pad(content, (0, length - content.size)))
    return [pickle.loads(zlib.decompress(row.tobytes())) for row in rows]


def agree(value: object) -> bool:
    """Says whether every process has the same value."""
    return all(other == value for other in gather(value))


def wait() -> None:
    """Returns once every process has come here."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("drjax")


def _is_loopback(address: str) -> bool:
    return address.startswith(("localhost:", "127.", "[::1]:"))
