"""Faster R-CNN on ResNet-50, on crops at half of native scale: under an hour on two cores.

The paper gives no recipe that finds lesions this small, so the scale and optimiser are our own.

python -m drjax.train --config=experiments/faster_rcnn.py --data='A. Segmentation.zip'
"""

from drjax.config import (
    AugmentConfig,
    Config,
    DataConfig,
    ModelConfig,
    OptimizerConfig,
    TrainConfig,
)


def get_config() -> Config:
    return Config(
        data=DataConfig(framing="full", scale=0.5, crop=384, lesion_share=0.9),
        augment=AugmentConfig(flips=True, colour=0.15),
        model=ModelConfig("FasterRCNN", pretrained="timm/resnet50.tv_in1k"),
        optimizer=OptimizerConfig(
            "adam",
            learning_rate=4e-4,
            backbone_rate=0.2,
            schedule="warmup_cosine_decay_schedule",
            l2=0,
            clip_norm=5,
        ),
        train=TrainConfig(steps=4500, batch_size=1, checkpoint_every=250, validate_every=750),
    )
