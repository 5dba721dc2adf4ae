"""The paper's DeepLab with random rotations and translations.

python -m drjax.train --config=experiments/deeplab_augmented.py --data='A. Segmentation.zip'
"""

from drjax.config import AugmentConfig, Config
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("deeplab")
    config.augment = AugmentConfig(rotation=10, translation=0.05)
    return config
