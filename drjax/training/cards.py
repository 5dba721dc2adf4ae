"""The card of a run's model: its network, preprocessing, postprocessing and provenance."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from drjax.classes import positions
from drjax.config import Config, DecisionConfig, ModelConfig, name_of
from drjax.inference.bundle import Card, Preprocessing, Provenance
from drjax.models.pretrained import options_for
from drjax.tasks import build_task, network_type
from drjax.training.photos import RunPhotos


def with_encoder(model: ModelConfig, stored: Card | None) -> ModelConfig:
    """Adds the options that choose the encoder of `model.pretrained`.

    A run that is under way has them in its `stored` card, so it needs those weights no more.
    """
    if model.pretrained is None:
        return model
    if stored and stored.model.network == name_of(model.network):
        return dataclasses.replace(model, options=stored.model.options | model.options)
    inferred = options_for(network_type(model), model.options, model.pretrained)
    return dataclasses.replace(model, options=model.options | inferred)


def make_card(config: Config, model: ModelConfig, photos: RunPhotos, start: Card | None) -> Card:
    """Returns the card as it is before the first step. `start` is that of a model to fine-tune."""
    classes, framing = photos.dataset.classes, photos.framing
    fitted = {} if start else build_task(model, classes).fitted_options(photos.sampler)
    return Card(
        model=dataclasses.replace(model, options=fitted | model.options),
        classes=classes,
        preprocessing=Preprocessing(
            framing.name,
            framing.scale,
            typical=framing.typical,
            light_sigma=framing.light_sigma,
            light_by_channel=framing.light_by_channel,
        ),
        crf=config.crf,
        training=_provenance(config, photos, start),
        **postprocessing(config.decision, classes),
    )


def postprocessing(
    config: DecisionConfig, classes: tuple[str, ...], fitted: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Returns the fields of a card that turn probabilities into masks."""

    def of_our_classes[Value](values: Mapping[str, Value]) -> dict[str, Value]:
        found = zip(positions(list(values), classes), values.values(), strict=True)
        return {classes[index]: value for index, value in found if index is not None}

    thresholds = dict.fromkeys(classes, 0.5)
    if config.fit_thresholds and fitted:
        thresholds.update(fitted)
    return {
        "thresholds": thresholds | of_our_classes(config.thresholds),
        "confidences": of_our_classes(config.confidences),
        "one_disc": config.one_disc,
        "one_class": config.one_class,
        "min_area": config.min_area,
        "calibration": of_our_classes(config.calibration),
    }


def _provenance(config: Config, photos: RunPhotos, start: Card | None) -> Provenance:
    training = Provenance(
        photos.dataset.name,
        photos.fingerprint,
        config.data.split,
        training_photos=[each.digest for each in photos.training],
        validation_photos=[each.digest for each in photos.validation],
        training_likenesses=[each.perceptual_hash for each in photos.training],
        validation_likenesses=[each.perceptual_hash for each in photos.validation],
    )
    training.training_photos += [each.digest for each in photos.unlabelled]
    training.training_likenesses += [each.perceptual_hash for each in photos.unlabelled]
    # A model has also met the photos of its start and of its teacher.
    for card in filter(None, [start, *(photos.teacher.cards if photos.teacher else ())]):
        training.training_photos += card.training.training_photos
        training.validation_photos += card.training.validation_photos
        training.training_likenesses += card.training.training_likenesses
        training.validation_likenesses += card.training.validation_likenesses
    return training
