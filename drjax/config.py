"""A recipe, as typed dataclasses. The defaults are the paper's base recipe.

A misspelt field or a value of the wrong type is an error when it is assigned.
docs/config.md describes every field.
"""

from collections.abc import Callable
from dataclasses import field, is_dataclass
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

from pydantic import (
    ConfigDict,
    Field,
    InstanceOf,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
)
from pydantic.dataclasses import dataclass

CHECKED = ConfigDict(extra="forbid", validate_assignment=True, allow_inf_nan=False)

Share = Annotated[float, Field(ge=0, le=1)]
LightSigma = Annotated[float, Field(ge=0.01, le=1)]
LIGHT_SIGMA = 1 / 24
# The weights of the features in `drjax.inference.confidence`.
Calibration = tuple[float, float, float, float]
FramingName = Literal["full", "resized", "patches", "retina"]


def name_of(code: Any) -> str:
    """Returns the name of a user's function or class. Stored files hold that, and never code."""
    code = getattr(code, "func", code)  # A `functools.partial` has no name.
    return code if isinstance(code, str) else getattr(code, "__name__", type(code).__name__)


def _stored(value: Any) -> Any:
    """Returns a section of a config as it is, and the name of anything else."""
    return value if is_dataclass(value) else name_of(value)


@runtime_checkable
class Optimizer(Protocol):
    """An `optax.GradientTransformation`."""

    init: Callable[..., Any]
    update: Callable[..., Any]


@dataclass(config=CHECKED)
class SplitConfig:
    scheme: Literal["official", "paper"] = "official"
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.15
    seed: NonNegativeInt = 0
    lesion_free_validation: Annotated[float, Field(ge=0, lt=1)] = 1 / 3
    test: Annotated[float, Field(ge=0, lt=1)] = 0.2
    folds: Annotated[int, Field(ge=2)] | None = None
    fold: NonNegativeInt | None = None


@dataclass(config=CHECKED)
class LesionFreeConfig:
    enabled: bool = False
    photos: tuple[str, ...] = ()
    share: Share = 0.25
    mine_every: PositiveInt | None = None
    mistake_share: Share = 0.6


@dataclass(config=CHECKED)
class SelfTrainingConfig:
    teacher: str | tuple[str, ...] | None = None
    tta: bool = True
    share: Share = 0.5


@dataclass(config=CHECKED)
class DataConfig:
    source: str | tuple[str, ...] | None = None
    framing: FramingName = "resized"
    scale: Annotated[float, Field(gt=0, le=4)] = 1.0
    light_sigma: LightSigma = LIGHT_SIGMA
    light_by_channel: Share = 0.0
    split: SplitConfig = field(default_factory=SplitConfig)
    crop: PositiveInt | None = None
    lesion_share: Share = 0.75
    margin: Annotated[int, Field(ge=0, multiple_of=32)] = 0
    lesion_free: LesionFreeConfig = field(default_factory=LesionFreeConfig)
    self_training: SelfTrainingConfig = field(default_factory=SelfTrainingConfig)


@dataclass(config=CHECKED)
class AugmentConfig:
    flips: bool = False
    rotation: NonNegativeFloat = 0.0
    translation: Share = 0.0
    colour: Share = 0.0
    zoom: Share = 0.0
    contrast: Share = 0.0
    blur: Annotated[float, Field(ge=0, le=2)] = 0.0
    noise: NonNegativeFloat = 0.0
    sharp_share: Share = 0.0
    camera: Share = 0.0
    dust: Share = 0.0
    reflections: Share = 0.0


@dataclass(config=CHECKED)
class ModelConfig:
    network: Annotated[str | type, PlainSerializer(name_of)] = "DeepLabV3Plus"
    options: dict[str, Any] = field(default_factory=dict)
    pretrained: str | None = None
    head: Literal["softmax", "sigmoid"] = "softmax"


@dataclass(config=CHECKED)
class WeightedLoss:
    """A term of `LossConfig.custom` whose weight is not 1."""

    loss: Annotated[Callable[..., Any], PlainSerializer(name_of)]
    weight: NonNegativeFloat = 1.0


@dataclass(config=CHECKED)
class LossConfig:
    cross_entropy: NonNegativeFloat = 1.0
    class_weights: Literal["median", "inverse"] | None = "median"
    correct_oversampling: bool = False
    soft_iou: NonNegativeFloat = 0.0
    tversky: NonNegativeFloat = 0.0
    false_positive_weight: NonNegativeFloat = 0.3
    false_negative_weight: NonNegativeFloat = 0.7
    pool: Literal["batch", "image"] = "batch"
    log_overlap: bool = False
    custom: tuple[Annotated[WeightedLoss | Callable[..., Any], PlainSerializer(_stored)], ...] = ()


@dataclass(config=CHECKED)
class OptimizerConfig:
    name: str = "sgd"
    learning_rate: PositiveFloat = 0.001
    backbone_rate: NonNegativeFloat = 1.0
    momentum: Share = 0.9
    options: dict[str, Any] = field(default_factory=dict)
    schedule: Annotated[str | Callable[..., Any], PlainSerializer(name_of)] = "constant_schedule"
    schedule_options: dict[str, Any] = field(default_factory=dict)
    l2: NonNegativeFloat = 1e-4
    clip_norm: PositiveFloat | None = None


@dataclass(config=CHECKED)
class TrainConfig:
    steps: PositiveInt | None = None
    epochs: PositiveInt = 500
    batch_size: PositiveInt = 16
    micro_batch: PositiveInt | None = None
    memory_gb: PositiveFloat | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    rematerialise: bool = False
    deterministic: bool = False
    log_every: PositiveInt = 10
    checkpoint_every: PositiveInt = 50
    validate_every: PositiveInt = 100
    average_steps: PositiveInt | None = None


@dataclass(config=CHECKED)
class DecisionConfig:
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1)]] = field(default_factory=dict)
    confidences: dict[str, Share] = field(default_factory=dict)
    one_disc: bool = False
    one_class: bool = False
    min_area: NonNegativeFloat = 0.0
    calibration: dict[str, Calibration] = field(default_factory=dict)
    fit_thresholds: bool = False
    fit_calibration: bool = False


@dataclass(config=CHECKED)
class CrfConfig:
    enabled: bool = False
    options: dict[str, float] = field(default_factory=dict)


@dataclass(config=CHECKED)
class Config:
    seed: NonNegativeInt = 0
    data: DataConfig = field(default_factory=DataConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    optimizer: Annotated[OptimizerConfig | InstanceOf[Optimizer], PlainSerializer(_stored)] = field(
        default_factory=OptimizerConfig
    )
    train: TrainConfig = field(default_factory=TrainConfig)
    crf: CrfConfig = field(default_factory=CrfConfig)
    decision: DecisionConfig = field(default_factory=DecisionConfig)
    start_from: str | None = None
