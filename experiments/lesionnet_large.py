"""LesionNet on ResNet-34, at a finer scale and on larger crops, meant for 8 minutes on one H100.

It has not been trained, so its length is an estimate: the command's forecast says what to set.

python -m drjax.train --config=lesionnet_large --data='A. Segmentation.zip' \
    --data='B. Disease Grading'
"""

from drjax.config import Config, SplitConfig
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("lesionnet")
    config.model.options = {"depth": 34, "features": 128}
    config.model.pretrained = "timm/resnet34.a1_in1k"
    config.data.split, config.data.scale, config.data.crop = SplitConfig(), 1.5, 256
    config.data.lesion_free.mine_every = 2000
    config.train.steps, config.train.batch_size, config.train.checkpoint_every = 12_000, 16, 2000
    return config
