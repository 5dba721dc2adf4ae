"""DeepLab for a CPU: about 20 minutes on crops at the paper's pixel scale.

python -m drjax.train --config=experiments/deeplab_quick.py --data='A. Segmentation.zip'
"""

from drjax.config import AugmentConfig, Config, LossConfig, OptimizerConfig, TrainConfig
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("deeplab")
    config.data.crop = 192
    config.augment = AugmentConfig(flips=True, colour=0.2)
    config.loss = LossConfig(cross_entropy=0.2, soft_iou=1)
    config.optimizer = OptimizerConfig("adam", 0.001, schedule="warmup_cosine_decay_schedule", l2=0)
    config.train = TrainConfig(steps=2200, batch_size=8, checkpoint_every=200, validate_every=550)
    config.crf.enabled = False
    return config
