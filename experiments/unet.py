"""The paper's U-Net on VGG-16, with its lower learning rate.

python -m drjax.train --config=experiments/unet.py --data='A. Segmentation.zip'
"""

from drjax.config import Config, ModelConfig, OptimizerConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig("UNet", pretrained="timm/vgg16.tv_in1k"),
        optimizer=OptimizerConfig(learning_rate=0.0005),
    )
