"""The shipped model: LesionNet on all of IDRiD's training photos, and on healthy eyes.

Its settings were chosen on validation photos, in short runs. See docs/model_card.md.

python -m drjax.train --config=lesionnet --data='A. Segmentation.zip' --data='B. Disease Grading'
"""

from drjax.config import (
    AugmentConfig,
    Config,
    DataConfig,
    DecisionConfig,
    LesionFreeConfig,
    LossConfig,
    ModelConfig,
    OptimizerConfig,
    SplitConfig,
    TrainConfig,
)

# Graded "no retinopathy" in the training split of IDRiD's grading set. Photos of other grades
# repeat the segmentation set's test photos.
HEALTHY_NUMBERS = (
    118, 140, 143, 145, 148, 151, 154, 157, 160, 162, 165, 168, 171, 174, 177, 181,
    190, 197, 202, 206, 211, 213, 218, 221, 225, 228, 233, 235, 244, 251, 258, 267,
    274, 276, 292, 298, 312, 317, 335, 342, 351, 355, 365, 373, 382, 387, 396, 406,
)  # fmt: skip


def get_config() -> Config:
    photos = tuple(f"IDRiD_{number}" for number in HEALTHY_NUMBERS)
    return Config(
        data=DataConfig(
            framing="retina",
            # Narrower light flattens soft exudates away.
            light_sigma=1 / 8,
            split=SplitConfig(validation=0),
            crop=160,
            margin=128,
            lesion_share=0.85,
            lesion_free=LesionFreeConfig(enabled=True, photos=photos, share=0.2, mine_every=1500),
        ),
        augment=AugmentConfig(
            flips=True, rotation=180, zoom=0.15, contrast=0.3, blur=1.2, noise=5, sharp_share=0.5
        ),
        model=ModelConfig("LesionNet", pretrained="timm/resnet18.tv_in1k", head="sigmoid"),
        loss=LossConfig(
            cross_entropy=5,
            class_weights=None,
            tversky=1,
            false_positive_weight=0.5,
            false_negative_weight=0.5,
        ),
        optimizer=OptimizerConfig(
            "adamw",
            backbone_rate=0.3,
            options={"weight_decay": 0.05},
            schedule="warmup_cosine_decay_schedule",
            l2=0,
        ),
        train=TrainConfig(
            steps=9_000,
            batch_size=8,
            log_every=50,
            checkpoint_every=500,
            validate_every=100_000,
            average_steps=500,
        ),
        # At 0.5 the masks touch too few HE and SE, and too much that is not EX.
        decision=DecisionConfig(thresholds={"HE": 0.35, "EX": 0.6, "SE": 0.1}, one_disc=True),
    )
