"""The paper's FCN-8s on VGG-16, with its lower learning rate.

python -m drjax.train --config=experiments/fcn.py --data='A. Segmentation.zip'
"""

from drjax.config import Config, ModelConfig, OptimizerConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig("FCN", pretrained="timm/vgg16.tv_in1k"),
        optimizer=OptimizerConfig(learning_rate=0.0005),
    )
