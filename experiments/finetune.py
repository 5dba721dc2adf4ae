"""Fine-tunes the shipped model, or the one given to --model, on your own photos and classes.

The network, its head and the framing are that model's. See docs/tutorial.md.

python -m drjax.train --config=finetune --data=clinic [--model=RUN_OR_BUNDLE]
"""

from drjax.config import Config, LesionFreeConfig, ModelConfig, OptimizerConfig, SplitConfig
from drjax.recipes import load_experiment


def get_config() -> Config:
    config = load_experiment("lesionnet")
    config.start_from, config.model = "shipped", ModelConfig()
    config.data.split, config.data.lesion_free = SplitConfig(), LesionFreeConfig()
    assert isinstance(config.optimizer, OptimizerConfig)
    # New classes need the full rate, and the backbone has little to learn.
    config.optimizer.learning_rate, config.optimizer.backbone_rate = 5e-4, 0.2
    config.train.steps, config.train.average_steps = 1000, 100
    config.train.checkpoint_every = config.train.validate_every = 250
    config.decision.thresholds, config.decision.fit_thresholds = {}, True
    return config
