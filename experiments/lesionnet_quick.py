"""LesionNet in under 20 minutes on two cores, with validation photos to try settings on.

python -m drjax.train --config=lesionnet_quick --data='A. Segmentation.zip' \
    --data='B. Disease Grading'
"""

from drjax.config import Config, SplitConfig
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("lesionnet")
    config.data.split = SplitConfig()
    config.train.steps, config.train.average_steps = 3500, 200
    # A short run gains less from hard examples than it loses.
    config.data.lesion_free.share, config.data.lesion_free.mine_every = 0.15, 1200
    config.augment.contrast, config.augment.sharp_share = 0.25, 0.6
    return config
