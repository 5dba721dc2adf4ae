import jax
import numpy as np
import pytest
import safetensors.numpy

from drjax.errors import DrjaxError
from drjax.models import FCN, DeepLabV3Plus, Simple, UNet
from drjax.models.backbones.resnet import ResNet
from drjax.models.backbones.vgg import VGG
from drjax.models.pretrained import load_pretrained, weights_file
from tests.helpers import assert_close, normal

pytestmark = pytest.mark.download


def shapes_of(model, images):
    return jax.eval_shape(model.init, jax.random.key(0), images)


def timm_model(name, **options):
    return pytest.importorskip("timm").create_model(name, pretrained=True, **options).eval()


def run_torch(function, images):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        return function(torch.tensor(images).permute(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("name", "depth", "output_stride", "size"),
    [
        ("resnet18.tv_in1k", 18, 32, (64, 96)),
        ("resnet18.tv_in1k", 18, 16, (135, 181)),
        ("resnet50.a1_in1k", 50, 8, (67, 93)),
    ],
)
def test_resnet_features_match_timm(name, depth, output_stride, size):
    images, model = normal(1, *size, 3), ResNet(depth, output_stride)
    expected = run_torch(timm_model(name, features_only=True, output_stride=output_stride), images)
    nested = {
        collection: {"backbone": jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), tree)}
        for collection, tree in shapes_of(model, images).items()
    }
    variables = {k: v["backbone"] for k, v in load_pretrained(nested, f"timm/{name}").items()}
    features = jax.jit(model.apply)(variables, images)
    for key, theirs in zip(["stem", "layer1", "layer2", "layer3", "layer4"], expected, strict=True):
        assert_close(features[key], theirs.permute(0, 2, 3, 1), 1e-4)


def test_vgg16_features_and_dense_layers_match_timm():
    theirs, square, odd = timm_model("vgg16.tv_in1k"), normal(1, 224, 224, 3), normal(1, 67, 93, 3)
    variables = load_pretrained(shapes_of(FCN(), square), "timm/vgg16.tv_in1k")
    variables = jax.tree.map(
        lambda x: x if isinstance(x, np.ndarray) else np.zeros(x.shape, x.dtype), variables
    )
    features = jax.jit(VGG().apply)({"params": variables["params"]["backbone"]}, odd)
    assert_close(features["pool5"], run_torch(theirs.features, odd).permute(0, 2, 3, 1), 1e-4)

    _, seen = jax.jit(lambda v, x: FCN().apply(v, x, capture_intermediates=True))(variables, square)
    centre = jax.nn.relu(seen["intermediates"]["fc7"]["__call__"][0][0, 3, 3])
    expected = run_torch(lambda x: theirs.pre_logits(theirs.features(x)), square)
    assert_close(centre, expected.flatten(), 1e-4)


@pytest.mark.parametrize("model", [UNet(encoder="plain"), DeepLabV3Plus(depth=50), Simple()])
def test_weights_that_do_not_fit_are_refused(model):
    with pytest.raises(DrjaxError, match=r"config\.model\.pretrained"):
        load_pretrained(shapes_of(model, normal(1, 32, 32, 3)), "timm/resnet18.tv_in1k")


def test_weights_of_a_deeper_resnet_are_not_cut_short(tmp_path):
    weights = safetensors.numpy.load_file(weights_file("timm/resnet18.tv_in1k"))
    weights["layer1.2.conv1.weight"] = weights["layer1.1.conv1.weight"].copy()
    safetensors.numpy.save_file(weights, tmp_path / "deeper")
    with pytest.raises(DrjaxError, match="deeper than this network"):
        load_pretrained(shapes_of(DeepLabV3Plus(), normal(1, 32, 32, 3)), str(tmp_path / "deeper"))


def test_a_missing_weights_file_is_an_error_not_a_random_start(tmp_path):
    with pytest.raises(DrjaxError, match="Can't get the pretrained weights"):
        load_pretrained(shapes_of(DeepLabV3Plus(), normal(1, 32, 32, 3)), str(tmp_path / "gone"))
