"""The paper's FCN on the quadrants of 2048x4096 photos.

python -m drjax.train --config=experiments/fcn_patches.py --data='A. Segmentation.zip'
"""

from drjax.config import Config
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("fcn")
    config.data.framing = "patches"
    return config
