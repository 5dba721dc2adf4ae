"""A program that uses the public steps under its own `jit` and sharding, on four CPU devices.

The tests run it, and so does the check of the wheel.
"""

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import drjax
from drjax.data.synthetic import draw
from drjax.evaluation import make_eval_step
from drjax.losses import soft_iou
from drjax.models import UNet
from drjax.shipped import SAMPLE_PHOTO
from drjax.training import init_state, make_train_step


def check_steps():
    images, masks = map(np.stack, zip(*map(draw, range(8)), strict=True))
    batch = {"image": images[:, ::4, ::4], "masks": np.moveaxis(masks, 1, -1)[:, ::4, ::4]}
    module, optimizer = UNet(encoder="plain", stages=2, width=4), optax.sgd(0.1)
    key = jax.random.key(0)
    start = init_state(jax.jit(module.init)(key, np.zeros((1, 16, 16, 3), "f4")), optimizer)
    step, count = make_train_step(module, optimizer, soft_iou), make_eval_step(module)

    def step_and_count(state, batch):
        state, metrics = step(state, batch, key)
        return state, metrics["loss"], count(state.variables, batch)

    mesh = Mesh(jax.devices(), ("data",))
    split, whole = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
    state, loss, counts = jax.jit(step_and_count, in_shardings=(whole, split))(start, batch)
    alone, loss_alone, counts_alone = step_and_count(start, batch)
    assert len(loss.sharding.device_set) == 4
    np.testing.assert_allclose(loss, loss_alone, rtol=1e-5)
    for ours, theirs in zip(*map(jax.tree.leaves, (state, alone)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert counts.confusion.sum() == 8 * 64 * 80
    assert (
        np.abs(np.subtract(*jax.device_get((counts.confusion, counts_alone.confusion)))).sum() < 9
    )


def check_model():
    model = drjax.load()
    view = model.preprocess(SAMPLE_PHOTO)
    logits = jax.jit(model.module.apply)(model.variables, view.image[None])[0]
    (result,) = model.map([SAMPLE_PHOTO])
    disc = view.restore(logits)[..., model.classes.index("OD")] > 0
    assert result.masks["OD"].any() and disc[result.masks["OD"]].mean() > 0.999


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    check_steps()
    check_model()
