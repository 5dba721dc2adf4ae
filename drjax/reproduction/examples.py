"""The paper's example pictures, and its timing of ten photos."""

import time
from collections.abc import Sequence
from pathlib import Path

from drjax.data.dataset import Sample
from drjax.inference.predictor import Predictor
from drjax.reports.pictures import save_picture, segments

PICTURED = ("deeplab", "fcn")
_TIMED_PHOTOS = 10
# By figure: the place of its photo, and whether the segments lie on it. In IDRiD's test split these
# are the second and fifth photos, then IDRiD_60 and IDRiD_70.
_FIGURES = {5: (1, True), 6: (4, True), 7: (5, False), 8: (15, False)}


def picture_and_time(
    name: str, model: Path, classes: Sequence[str], photos: Sequence[Sample], out: Path
) -> list[float]:
    """Writes the run's row of Figures 5 to 8. Returns seconds from each decoded photo to masks."""
    predictor = Predictor.open(model)
    for number, (place, overlaid) in _FIGURES.items():
        photo = photos[place % len(photos)]
        image, truth = photo.read()
        masks = {"truth": truth, name: predictor(image).masks}
        picture = segments(photo.name, image, masks, classes, overlaid=overlaid)
        save_picture(picture, out / f"figure_{number}_{name}.jpg")
    seconds = []
    for photo in photos[:_TIMED_PHOTOS]:
        image, start = photo.read_image(), time.perf_counter()
        predictor(image)
        seconds.append(time.perf_counter() - start)
    return seconds
