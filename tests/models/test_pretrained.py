import functools
import logging

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

from drjax.errors import DrjaxError
from drjax.models import FCN, DeepLabV3Plus, FasterRCNN, LesionNet, SegNet, Simple, UNet
from drjax.models.backbones import ENCODERS
from drjax.models.pretrained import PRETRAINED_MODULES, load_pretrained, options_for, weights_file
from drjax.ops.lowering import plain_operations
from tests.helpers import assert_close, normal

DINOV2 = "vit_small_patch14_dinov2"
RESNET18 = "timm/resnet18.tv_in1k"
CONVOLUTIONAL = [name for name, backbone in ENCODERS.items() if backbone.weights and name != DINOV2]


@functools.cache
def shapes_of(model):
    with plain_operations():
        return jax.eval_shape(model.init, jax.random.key(0), normal(1, 32, 32, 3))


def with_zeros(variables):
    """Gives values to the variables that are still only shapes."""
    return jax.tree.map(
        lambda x: x if isinstance(x, np.ndarray) else np.zeros(x.shape, x.dtype), variables
    )


def pretrained(backbone):
    nested = {collection: {"backbone": tree} for collection, tree in shapes_of(backbone).items()}
    loaded = with_zeros(load_pretrained(nested, backbone.weights))
    return {collection: tree["backbone"] for collection, tree in loaded.items()}


def timm_model(source, **options):
    timm = pytest.importorskip("timm")
    return timm.create_model(source.removeprefix("timm/"), pretrained=True, **options).eval()


def run_torch(function, images):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        return function(torch.tensor(images).permute(0, 3, 1, 2))


def changed_resnet18(folder, change):
    weights = safetensors.numpy.load_file(weights_file(RESNET18))
    # The name must not matter: a local file is known by its tensors.
    path = folder / "resnet50.safetensors"
    safetensors.numpy.save_file(change(weights), path)
    return str(path)


def without(prefix):
    return lambda weights: {name: x for name, x in weights.items() if not name.startswith(prefix)}


@pytest.fixture
def offline(monkeypatch):
    def download(*arguments):
        pytest.fail("The repository's name should have been enough.")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


@pytest.mark.download
@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "output_stride"),
    [
        *((encoder, 32) for encoder in CONVOLUTIONAL),
        ("resnet18", 16),
        ("resnet34", 16),
        ("resnet50", 8),
        ("efficientnet_b0", 16),
        ("convnext_tiny", 16),
        ("convnext_tiny", 8),
    ],
)
def test_features_match_timm(encoder, output_stride):
    images, backbone = normal(1, 67, 93, 3), ENCODERS[encoder]
    theirs = timm_model(backbone.weights, features_only=True, output_stride=output_stride)
    expected = run_torch(theirs, images)
    apply = jax.jit(backbone.clone(output_stride=output_stride).apply)
    features = apply(pretrained(backbone), images)
    assert tuple(features) == backbone.strides
    # timm's VGG-16 has one more map, which is only the last one pooled.
    for ours, reference in zip(features.values(), expected[: len(features)], strict=True):
        assert_close(ours, reference.permute(0, 2, 3, 1), 1e-4)


@pytest.mark.download
@pytest.mark.slow
@pytest.mark.parametrize("size", [(518, 518), (70, 98), (28, 560)])
def test_dinov2_tokens_match_timm(size):
    images, backbone = normal(1, *size, 3), ENCODERS[DINOV2]
    theirs = timm_model(backbone.weights, dynamic_img_size=True)
    layers = functools.partial(
        theirs.get_intermediate_layers, n=[3, 7, 11], return_prefix_tokens=True, norm=True
    )
    apply = jax.jit(functools.partial(backbone.apply, method="tokens"))
    tokens = apply(pretrained(backbone), images)
    for ours, (patches, first) in zip(tokens, run_torch(layers, images), strict=True):
        assert_close(ours, np.concatenate([first.numpy(), patches.numpy()], axis=1), 1e-4)


@pytest.mark.download
@pytest.mark.slow
def test_fcns_dense_layers_match_timm():
    source, images = "timm/vgg16.tv_in1k", normal(1, 224, 224, 3)
    theirs, variables = timm_model(source), with_zeros(load_pretrained(shapes_of(FCN()), source))
    _, seen = jax.jit(lambda v, x: FCN().apply(v, x, capture_intermediates=True))(variables, images)
    centre = jax.nn.relu(seen["intermediates"]["fc7"]["__call__"][0][0, 3, 3])
    expected = run_torch(lambda x: theirs.pre_logits(theirs.features(x)), images)
    assert_close(centre, expected.flatten(), 1e-4)


@pytest.mark.download
@pytest.mark.parametrize(
    ("model", "encoder"),
    [
        (UNet(stages=3), "vgg16"),
        (UNet(encoder="resnet34"), "resnet34"),
        (LesionNet(encoder="efficientnet_b0"), "efficientnet_b0"),
        (LesionNet(encoder=DINOV2), DINOV2),
        (DeepLabV3Plus(encoder="convnext_tiny"), "convnext_tiny"),
        (FasterRCNN(depth=18, max_detections=64), "resnet18"),
    ],
)
def test_every_backbone_variable_is_filled_and_no_other(model, encoder):
    variables = load_pretrained(shapes_of(model), ENCODERS[encoder].weights)
    for path, value in flatten_dict(variables).items():
        is_pretrained = path[1] in PRETRAINED_MODULES and path[-1] != "batches"
        assert isinstance(value, np.ndarray) == is_pretrained, path


@pytest.mark.download
def test_what_is_left_out_is_logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("drjax"), "propagate", True)
    with caplog.at_level(logging.INFO, "drjax"):
        load_pretrained(shapes_of(LesionNet()), RESNET18)
    assert "the classifier (fc.bias and fc.weight)" in caplog.text
    assert "stages past the network's last (25 tensors from layer4.0." in caplog.text
    assert "batch norm's counters (20 tensors" in caplog.text


@pytest.mark.download
@pytest.mark.parametrize(
    ("model", "encoder", "message"),
    [
        (DeepLabV3Plus(), "resnet50", "resnet50 weights.* is resnet18.*'resnet50' or depth=50"),
        (LesionNet(), "resnet34", "resnet34 weights.* is resnet18.*depth=34"),
        (LesionNet(depth=34), "resnet18", "resnet18 weights.* is resnet34.*depth=18"),
        (UNet(stages=3), "convnext_tiny", "convnext_tiny weights.* is vgg16.*encoder='convnext"),
        (UNet(encoder="plain", stages=2), "vgg16", "vgg16 weights.* is plain.*encoder='vgg16'"),
        (UNet(width=8, stages=2), "vgg16", "is a vgg16 of another width.*width=64"),
        (FCN(hidden=16), "vgg16", r"fc6 has shape \(16,\)"),
        (Simple(), "resnet18", "has no backbone"),
    ],
)
def test_weights_that_do_not_fit_are_refused(model, encoder, message):
    with pytest.raises(DrjaxError, match=rf"{message}.*config\.model\.pretrained"):
        load_pretrained(shapes_of(model), ENCODERS[encoder].weights)


@pytest.mark.download
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w | {"layer1.2.conv1.weight": normal(4)}, "also has layer1.2.conv1.weight"),
        (lambda w: w | {"layer1.0.conv1.bias": normal(64)}, "also has layer1.0.conv1.bias"),
        (lambda w: w | {"conv1.weight": normal(64, 1, 7, 7)}, "another shape for conv1.weight"),
        (lambda w: {f"encoder.{name}": x for name, x in w.items()}, "no tensor has a known name"),
        (without("bn1.running_var"), "like resnet18, but lacks bn1.running_var"),
        (without("layer4."), "lacks layer4.*which this network needs"),
    ],
)
def test_a_file_with_a_tensor_too_many_or_too_few_is_refused(change, message, tmp_path):
    with pytest.raises(DrjaxError, match=message):
        load_pretrained(shapes_of(DeepLabV3Plus()), changed_resnet18(tmp_path, change))


@pytest.mark.download
def test_a_local_file_may_be_bfloat16_and_stop_where_the_network_does(tmp_path):
    def shrink(weights):
        kept = without(("layer4.", "fc."))(weights)
        return {name: x.astype(jnp.bfloat16) for name, x in kept.items()}

    source = changed_resnet18(tmp_path, shrink)
    assert options_for(UNet, {}, source) == {"encoder": "resnet18"}
    rounded, exact = (
        load_pretrained(shapes_of(LesionNet()), each)["params"]["backbone"]["conv1"]["kernel"]
        for each in (source, RESNET18)
    )
    assert rounded.dtype == np.float32
    assert_close(rounded, exact, 1e-2)


def test_a_missing_or_damaged_file_is_an_error_not_a_random_start(tmp_path):
    variables, path = shapes_of(DeepLabV3Plus()), tmp_path / "weights"
    with pytest.raises(DrjaxError, match="Can't get the pretrained weights"):
        load_pretrained(variables, str(path))
    path.write_text("Not tensors.")
    with pytest.raises(DrjaxError, match=r"Can't read .* as a safetensors file"):
        load_pretrained(variables, str(path))


class OwnNetwork(UNet):
    pass


@pytest.mark.parametrize(
    ("network", "options", "architecture", "expected"),
    [
        (UNet, {}, "resnet34", {"encoder": "resnet34"}),
        (DeepLabV3Plus, {"features": 64}, "resnet50", {"encoder": "resnet50"}),
        (LesionNet, {"encoder": None}, DINOV2, {"encoder": DINOV2}),
        (FasterRCNN, {}, "resnet34", {"depth": 34}),
        (FasterRCNN, {}, "resnet50", {}),
        (UNet, {"stages": 3}, "vgg16", {}),
        (UNet, {"encoder": "resnet34"}, "resnet34", {}),
        (SegNet, {}, "vgg16", {}),
        (FCN, {}, "vgg16", {}),
        (DeepLabV3Plus, {}, "resnet18", {}),
        (DeepLabV3Plus, {"encoder": "vgg16", "depth": 18}, "vgg16", {}),
        (LesionNet, {"depth": 34, "features": 128}, "resnet34", {}),
        (OwnNetwork, {}, "mobilenetv3_small_100", {}),
    ],
)
def test_options_follow_from_a_repositorys_name(network, options, architecture, expected, offline):
    assert options_for(network, options, f"timm/{architecture}.tag") == expected


@pytest.mark.parametrize(
    ("network", "options", "architecture", "message"),
    [
        (UNet, {"encoder": "plain"}, "vgg16", "has encoder='plain'. Set encoder='vgg16'"),
        (UNet, {"width": 32}, "vgg16", "has width=32. Set width=64"),
        (UNet, {"stages": 3}, "resnet34", "has stages=3"),
        (DeepLabV3Plus, {"depth": 18}, "resnet50", "resnet50 weights.*depth=18. Set depth=50"),
        (LesionNet, {"depth": 34}, "convnext_tiny", "has depth=34. Remove that option"),
        (FasterRCNN, {"depth": 18}, "resnet50", "Set depth=50"),
        (FasterRCNN, {}, "vgg16", "FasterRCNN takes only resnet18, resnet34, resnet50"),
        (SegNet, {}, "resnet34", "SegNet takes only vgg16"),
        (FCN, {}, "resnet34", "FCN takes only vgg16"),
        (FCN, {"hidden": 16}, "vgg16", "Set hidden=4096"),
        (Simple, {}, "vgg16", "Simple has no backbone"),
        (UNet, {}, "tf_efficientnet_b0", "no such encoder"),
    ],
)
def test_options_that_conflict_are_refused(network, options, architecture, message, offline):
    with pytest.raises(DrjaxError, match=message):
        options_for(network, options, f"timm/{architecture}.tag")


@pytest.mark.download
@pytest.mark.parametrize("encoder", [*CONVOLUTIONAL, DINOV2])
def test_options_follow_from_a_local_files_tensors(encoder):
    source = str(weights_file(ENCODERS[encoder].weights))
    assert options_for(UNet, {}, source).get("encoder", UNet.encoder) == encoder


def test_a_dropped_download_points_to_local_weights(monkeypatch):
    class ProxyError(Exception):
        """Like those of httpx, it is no OSError, and may have no text."""

    def dropped(*arguments, **options):
        raise ProxyError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", dropped)
    with pytest.raises(DrjaxError, match=r"(?s)ProxyError.*pretrained=PATH"):
        weights_file(RESNET18)
