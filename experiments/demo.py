"""A small U-Net on drawn photos: the whole path within a minute or so, with no download.

python -m drjax.train --config=experiments/demo.py
"""

from drjax.config import (
    AugmentConfig,
    Config,
    DataConfig,
    LossConfig,
    ModelConfig,
    OptimizerConfig,
    TrainConfig,
)


def get_config() -> Config:
    return Config(
        data=DataConfig(source="synthetic", framing="full", crop=64),
        augment=AugmentConfig(flips=True),
        model=ModelConfig("UNet", {"encoder": "plain", "stages": 3, "width": 16}),
        loss=LossConfig(cross_entropy=0.2, soft_iou=1),
        optimizer=OptimizerConfig("adam", 0.01, schedule="warmup_cosine_decay_schedule", l2=0),
        train=TrainConfig(steps=500, batch_size=8, checkpoint_every=250, validate_every=250),
    )
