"""The paper's DeepLab on the quadrants of 2048x4096 photos.

python -m drjax.train --config=experiments/deeplab_patches.py --data='A. Segmentation.zip'
"""

from drjax.config import Config
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("deeplab")
    config.data.framing = "patches"
    return config
