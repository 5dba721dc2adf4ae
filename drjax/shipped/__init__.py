"""The trained LesionNet, and a photo to try it on. docs/model_card.md describes the model.

The photo is scikit-image's `retina`, a normal left eye, by Mikael Häggström (CC0).
"""

from pathlib import Path

BUNDLE = Path(__file__).parent / "lesionnet"
SAMPLE_PHOTO = Path(__file__).parent / "retina.jpg"
