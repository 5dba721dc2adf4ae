"""Small drawn data sets in the layouts of the real ones, and a recipe sized for them."""

import functools

import cv2
import numpy as np
import pytest
from PIL import Image

from drjax import shipped
from drjax.classes import CLASSES
from drjax.config import Config, DataConfig, ModelConfig, OptimizerConfig, TrainConfig
from drjax.data import synthetic

PHOTOS, MASKS = "1. Original Images", "2. All Segmentation Groundtruths"
TRAIN, TEST = "a. Training Set", "b. Testing Set"
FOLDERS = {
    "MA": "1. Microaneurysms",
    "HE": "2. Haemorrhages",
    "EX": "3. Hard Exudates",
    "SE": "4. Soft Exudates",
    "OD": "5. Optic Disc",
}
NUMBERS = {TRAIN: range(1, 7), TEST: range(7, 10)}


@functools.cache
def drawing(number):
    """A 120x170 photo with its planes. Odd numbers have no soft exudates."""
    image, planes = synthetic.draw(number)
    planes[CLASSES.index("SE")] &= number % 2 == 0
    return image[:240:2, 60:230].copy(), planes[:, :240:2, 60:230].copy()


def mask_path(root, number, name):
    split = TRAIN if number in NUMBERS[TRAIN] else TEST
    return root / MASKS / split / FOLDERS[name] / f"IDRiD_{number:02}_{name}.tif"


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def red_palette(mask):
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette([0, 0, 0, 255, 0, 0])
    return image


def write_idrid(root):
    for split, numbers in NUMBERS.items():
        for number in numbers:
            image, planes = drawing(number)
            save(image, root / PHOTOS / split / f"IDRiD_{number:02}.jpg", quality=95)
            for name, mask in zip(CLASSES, planes, strict=True):
                if mask.any():
                    save(red_palette(mask), mask_path(root, number, name))
    return root


def write_healthy(folder):
    """Six photos without masks. Their drawn lesions don't matter to the plumbing."""
    for number in range(6):
        save(drawing(100 + number)[0], folder / f"healthy_{number}.png")
    return folder


def diseased_sample(seed):
    """The sample photo at 706x640, with yellow and dark red spots painted on."""
    photo = np.array(Image.open(shipped.SAMPLE_PHOTO).reduce(2))[33:673]
    rng = np.random.default_rng(seed)
    for colour, count in (((250, 190, 90), 4 + 3 * seed), ((150, 40, 30), 8)):
        for x, y, radius in rng.integers((250, 150, 2), (560, 490, 6), (count, 3)).tolist():
            cv2.circle(photo, (x, y), radius, colour, -1, cv2.LINE_AA)
    return cv2.GaussianBlur(photo, (0, 0), 0.7)


def tiny_config(**train):
    return Config(
        data=DataConfig(framing="full", crop=32),
        model=ModelConfig("UNet", {"encoder": "plain", "stages": 2, "width": 4}),
        optimizer=OptimizerConfig(learning_rate=0.01),
        train=TrainConfig(**{"steps": 4, "batch_size": 4, "log_every": 1} | train),
    )


def save_dicom(pixels, path, colours="RGB", bits=8):
    pydicom = pytest.importorskip("pydicom")
    if colours != "RGB":
        pixels = pydicom.pixels.convert_color_space(pixels, "RGB", colours)
    file = pydicom.Dataset()
    file.PatientName = file.PatientID = "PATIENT-0042"
    file.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    file.set_pixel_data(pixels if bits == 8 else pixels.astype("u2") << (bits - 8), colours, bits)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def write_own(root, numbers=range(1, 9), names=CLASSES, photo="images/{}.png", mask=None):
    """A user's set. The patterns take a stem, and `mask` then a class."""
    for number in numbers:
        image, planes = drawing(number)
        save(image, root / photo.format(f"eye{number}"))
        for name, plane in zip(names, planes, strict=True):
            if name and plane.any():
                save(plane, root / (mask or "masks/{1}/{0}.png").format(f"eye{number}", name))
    return root
