"""Optional rematerialisation: a stage keeps only its inputs, and runs again for its gradient."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import flax.linen as nn
import jax

from drjax.ops.layout import Maps

_rematerialise = jax.make_user_context(default_value=False)


def rematerialised(enabled: bool = True) -> AbstractContextManager[None]:
    """Networks traced inside the `with` block trade a second forward pass for memory."""
    return _rematerialise(enabled)


def run_stage(function: Callable[..., Maps], module: nn.Module, *maps: Maps, **fixed: Any) -> Maps:
    """Calls `function(module, *maps, **fixed)`. Its layers belong to `module` either way."""

    def stage(module: nn.Module, *maps: Maps) -> Maps:
        return function(module, *maps, **fixed)

    return (nn.remat(stage) if _rematerialise.value else stage)(module, *maps)
