"""The paper's DeepLab with the Tversky loss, which weighs misses and false positives apart.

python -m drjax.train --config=experiments/deeplab_tversky.py --data='A. Segmentation.zip'
"""

from drjax.config import Config, LossConfig
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("deeplab")
    config.loss = LossConfig(cross_entropy=0, tversky=1, log_overlap=True)
    return config
