"""A folder of photos to masks, overlays, tables and a report, beside a U-Net in PyTorch."""

import functools
import itertools
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from scipy.special import logit

import drjax
from benchmarks import unet_peer
from benchmarks.commands import run_module
from benchmarks.timing import race
from drjax.data.sources import open_dataset
from drjax.prediction import predict_photos


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    """Both include loading the model. The commands also include starting Python."""
    with tempfile.TemporaryDirectory() as top:
        photos, logits, theirs = (Path(top, name) for name in ("photos", "logits", "theirs"))
        _write_inputs(options, photos, logits)
        # drjax would keep the results that it finds in a folder.
        fresh = functools.partial(tempfile.mkdtemp, dir=top)

        def row(interface: str, seconds: float, peer: float, peak: str) -> dict[str, Any]:
            return {
                "Through": interface,
                "drjax, s a photo": f"{seconds / options.photos:.2f}",
                "U-Net, s a photo": f"{peer / options.photos:.2f}",
                "Ratio": f"{peer / seconds:.2f}",
                "Peak GB, drjax / U-Net": peak,
            }

        # An ungradable photo would otherwise skip the network, and flatter drjax.
        predict = functools.partial(run_module, "drjax.predict", "--analyse_all")
        predict(min(photos.iterdir()), f"--out={fresh()}")  # Compiles, once.
        command = predict(photos, f"--out={fresh()}")
        peer = run_module("benchmarks.unet_peer", photos, logits, theirs)
        peaks = f"{command.peak_bytes / 1e9:.1f} / {peer.peak_bytes / 1e9:.1f}"
        yield row("the command", command.seconds, peer.seconds, peaks)
        sides: dict[str, Any] = {
            "drjax": lambda: predict_photos(photos, fresh(), analyse_all=True),
            "peer": functools.partial(unet_peer.predict_folder, photos, logits, theirs),
        }
        timings = race(sides, repeats=1)
        yield row("Python", timings["drjax"], timings["peer"], "-")


def _write_inputs(options: Namespace, photos: Path, logits: Path) -> None:
    dataset, model = open_dataset(options.data), drjax.load()
    photos.mkdir()
    logits.mkdir()
    for index, record in zip(range(options.photos), itertools.cycle(dataset.samples)):
        image = record.read_image()
        Image.fromarray(image).save(photos / f"{index}.jpg", quality=90)
        masks = model(image).prediction.masks.view(np.uint8) * np.uint8(255)
        shares = np.stack([cv2.resize(mask, unet_peer.SIZE) for mask in masks]) / np.float32(255)
        np.save(logits / f"{index}.npy", logit(shares.clip(0.01, 0.99)))
