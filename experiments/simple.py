"""The paper's smallest network, untrained at the start.

python -m drjax.train --config=experiments/simple.py --data='A. Segmentation.zip'
"""

from drjax.config import Config, ModelConfig


def get_config() -> Config:
    return Config(model=ModelConfig("Simple"))
