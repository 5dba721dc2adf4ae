"""The paper's DeepLab with the soft IoU loss, in the logarithmic form that SGD can train.

python -m drjax.train --config=experiments/deeplab_iou.py --data='A. Segmentation.zip'
"""

from drjax.config import Config, LossConfig
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("deeplab")
    config.loss = LossConfig(cross_entropy=0, soft_iou=1, log_overlap=True)
    return config
