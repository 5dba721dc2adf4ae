"""How TFDS stores photos and masks: as compactly as their files, but decoded to plain arrays."""

import zlib
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from jaxtyping import Bool

from drjax.data.images import Rgb, decode_photo


class PhotoFeature(tfds.features.Image):
    """An RGB image, stored as an encoded file and decoded as `drjax predict` would decode it."""

    def decode_example_np(self, example: bytes) -> Rgb:
        return decode_photo(example, "a cached photo")


class MasksFeature(tfds.features.FeatureConnector):
    """Boolean masks `[height, width, classes]`, stored as bits. IDRiD's would be 61 MB a photo."""

    def __init__(self, classes: int | None = None) -> None:
        super().__init__()
        self._classes = classes

    def get_tensor_info(self) -> tfds.features.TensorInfo:
        return tfds.features.TensorInfo(shape=(None, None, self._classes), dtype=np.bool_)

    def get_serialized_info(self) -> dict[str, tfds.features.TensorInfo]:
        return {
            "shape": tfds.features.TensorInfo(shape=(3,), dtype=np.int64),
            "bits": tfds.features.TensorInfo(shape=(), dtype=np.object_),
        }

    def encode_example(self, masks: Bool[np.ndarray, "height width classes"]) -> dict[str, Any]:
        by_class = np.moveaxis(masks, -1, 0)
        return {"shape": by_class.shape, "bits": zlib.compress(np.packbits(by_class).data)}

    def decode_example_np(self, example: Any) -> Bool[np.ndarray, "height width classes"]:
        packed = np.frombuffer(zlib.decompress(example["bits"]), np.uint8)
        bits = np.unpackbits(packed, count=int(np.prod(example["shape"])))
        return np.moveaxis(bits.view(bool).reshape(example["shape"]), 0, -1)

    def decode_example(self, example: Any) -> Any:
        """Decodes for `tfds.load`, which alone needs TensorFlow."""
        import tensorflow as tf

        packed = tf.io.decode_raw(tf.io.decode_compressed(example["bits"], "ZLIB"), tf.uint8)
        places = np.array([128, 64, 32, 16, 8, 4, 2, 1], np.uint8)
        bits = tf.reshape(tf.bitwise.bitwise_and(packed[:, None], places) > 0, [-1])
        by_class = tf.reshape(bits[: tf.reduce_prod(example["shape"])], example["shape"])
        return tf.ensure_shape(tf.transpose(by_class, (1, 2, 0)), (None, None, self._classes))

    def to_json_content(self) -> dict[str, Any]:
        return {"classes": self._classes}

    @classmethod
    def from_json_content(cls, value: dict[str, Any]) -> MasksFeature:
        return cls(value["classes"])
