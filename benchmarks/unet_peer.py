"""`predict`'s outputs from segmentation_models.pytorch's ResNet-18 U-Net at 1440x960.

python -m benchmarks.unet_peer PHOTOS LOGITS OUT

No trained U-Net is published, and an untrained one's masks would be noise that is slow to label and
to compress. So its forward pass runs in full, and the lesions come from stored logits. The files
are written by drjax's own code.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch

from drjax.classes import CLASSES
from drjax.data.retina import Retina
from drjax.inference.findings import Lesion, Prediction
from drjax.inference.model import Result
from drjax.prediction import outputs, rows
from drjax.reports.browser import write_report
from drjax.reports.tables import write_csv

SIZE = (1440, 960)


def predict_folder(photos: Path, stored_logits: Path, out: Path) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = smp.Unet("resnet18", encoder_weights=None, classes=len(CLASSES))
    network = network.eval().to(device, memory_format=torch.channels_last)
    summary, lesions, files = [], [], sorted(photos.iterdir())
    for file in files:
        photo = np.asarray(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB))
        small = torch.from_numpy(cv2.resize(photo, SIZE, interpolation=cv2.INTER_AREA)).to(device)
        with torch.inference_mode(), torch.autocast(device, enabled=device == "cuda"):
            network(small[None].permute(0, 3, 1, 2) / 255).cpu()
        result = _result(np.load(stored_logits / f"{file.stem}.npy"), photo.shape[:2])
        outputs.PhotoOutputs(out, file.stem, CLASSES).write(photo, result, probabilities=False)
        summary.append(rows.summary_row(file.name, result))
        lesions += rows.tables_of(file.name, result)["lesions"]
    write_csv(lesions, out / outputs.LESIONS, rows.LESION_COLUMNS)
    write_csv(summary, out / outputs.SUMMARY)
    write_report(out / outputs.REPORT, summary, [file.stem for file in files], CLASSES, {}, {})


def _result(logits: np.ndarray, size: tuple[int, ...]) -> Result:
    masks, lesions = np.empty((len(CLASSES), *size), bool), []
    for name, plane, mask in zip(CLASSES, logits, masks, strict=True):
        restored = cv2.resize(plane, size[::-1])
        np.greater(restored, 0, out=mask)
        _, labels, boxes, centres = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        totals = np.bincount(labels[mask], 1 / (1 + np.exp(-restored[mask])))
        for (x, y, w, h, area), (cx, cy), total in zip(
            boxes[1:].tolist(), centres[1:], totals[1:], strict=True
        ):
            lesions.append(Lesion(name, cx, cy, (x, y, x + w, y + h), area, total / area))
    frame = np.array([(0, 0), (size[1], 0), size[::-1], (0, size[0])], np.float32)
    return Result(CLASSES, Prediction(masks, lambda: logits, lesions), Retina(frame, size[0]))


if __name__ == "__main__":
    predict_folder(*map(Path, sys.argv[1:]))
