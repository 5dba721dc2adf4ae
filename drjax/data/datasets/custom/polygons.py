"""Reads the outlines that annotation tools export as COCO or LabelMe JSON."""

import base64
import functools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from drjax._io.files import fingerprint, read_file
from drjax.classes import BACKGROUND, kind
from drjax.data.datasets.files import Layer, check_size
from drjax.data.images import Size, open_pages
from drjax.data.masks import Mask
from drjax.errors import DrjaxError, first_line

# LabelMe's own, when it turns lines and points into masks.
_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FAULTS = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)

Shapes = Sequence[Mapping[str, Any]]


class Outlines(NamedTuple):
    """What one JSON file marks in one photo.

    Attributes:
        photo: the photo's path, as the file gives it.
        size: its height and width, where the file gives them.
        shapes: by class.
    """

    file: Traversable
    photo: str
    size: tuple[Any, Any]
    shapes: Mapping[str, Shapes]
    draw: Callable[[Shapes, Size], Mask]
    is_coco: bool = False

    def layer(self, spelling: Mapping[str, str]) -> Layer:
        """Returns the marks of the classes in `spelling`, under the names that it gives them."""

        def read(size: Size) -> dict[str, Mask]:
            if all(self.size):
                check_size(self.size, self.file, size, self.photo)
            masks: dict[str, Mask] = {}
            for name, spelt in spelling.items():
                try:
                    masks[spelt] = self.draw(self.shapes[name], size) | masks.get(spelt, False)
                except _FAULTS as error:
                    raise DrjaxError(
                        f"{self.file} has a shape of {name} in {self.photo} that can't be drawn: "
                        f"{_cause(error)}. Outline it as a polygon, and export again."
                    ) from error
            return masks

        return Layer(self.file, fingerprint([json.dumps([self.shapes, spelling, self.size])]), read)


def read_outlines(file: Traversable) -> list[Outlines]:
    """Reads a JSON file's outlines by photo. It has none if it is of neither tool."""
    try:
        content = json.loads(read_file(file))
    except ValueError, RecursionError:
        return []
    keys = content.keys() if isinstance(content, dict) else set()
    try:
        if {"images", "annotations", "categories"} <= keys:
            return _coco(file, content)
        return [_labelme(file, content)] if "shapes" in keys else []
    except _FAULTS as error:
        raise DrjaxError(f"Can't read {file}: {_cause(error)}. Export it again.") from error


def are_boxes(found: Sequence[Outlines]) -> bool:
    """Says whether these are of a COCO file for detection, which outlines nothing."""
    shapes = (shape for each in found for of_class in each.shapes.values() for shape in of_class)
    return all(each.is_coco for each in found) and not any(s["segmentation"] for s in shapes)


def _cause(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)


def _coco(file: Traversable, content: Mapping[str, Any]) -> list[Outlines]:
    names = {each["id"]: str(each["name"]).strip() for each in content["categories"]}
    shapes: dict[Any, dict[str, list[Any]]] = {
        i["id"]: defaultdict(list) for i in content["images"]
    }
    if len(shapes) < len(content["images"]):
        raise ValueError("two of its images have one id")
    for each in content["annotations"]:
        if each["image_id"] not in shapes or each["category_id"] not in names:
            raise ValueError(f"annotation {each.get('id')} has an unknown image or category")
        outline = {"segmentation": each.get("segmentation")}
        shapes[each["image_id"]][names[each["category_id"]]].append(outline)
    sizes = {
        i["id"]: (int(i.get("height") or 0), int(i.get("width") or 0)) for i in content["images"]
    }
    return [
        Outlines(file, str(i["file_name"]), sizes[i["id"]], shapes[i["id"]], _draw_coco, True)
        for i in content["images"]
    ]


def _draw_coco(shapes: Shapes, size: Size) -> Mask:
    encoded, slivers = [], []
    for outline in (shape["segmentation"] for shape in shapes):
        if not outline:
            raise ValueError("it has only a box")
        if isinstance(outline, dict):
            if tuple(outline["size"]) != size:
                raise ValueError(f"it is of size {outline['size']}, and the photo of {list(size)}")
            is_plain = isinstance(outline["counts"], list)
            encoded.append(rle.frPyObjects(outline, *size) if is_plain else outline)
            if len(rle.decode(encoded[-1])) != size[0]:
                raise ValueError("its run lengths are damaged")
            continue
        for points in (_points(polygon, size) for polygon in outline):
            filled = rle.frPyObjects([points.ravel().tolist()], *size) if len(points) > 2 else []
            encoded += filled
            if not (filled and rle.area(filled[0])):
                slivers.append(points)
    mask = rle.decode(rle.merge(encoded)).astype(bool) if encoded else np.zeros(size, bool)
    # A microaneurysm's outline may hold no pixel's centre.
    for points in slivers:
        columns, rows = points.clip(0, np.subtract(size[::-1], 1)).astype(int).T
        mask[rows, columns] = True
    return mask


def _labelme(file: Traversable, content: Mapping[str, Any]) -> Outlines:
    labelled = [(str(shape["label"]).strip(), shape) for shape in content["shapes"]]
    # A background shape erases what was drawn before it.
    shapes = {
        name: [shape for other, shape in labelled if other == name or kind(other) == BACKGROUND]
        for name in dict(labelled)
    }
    size = content.get("imageHeight"), content.get("imageWidth")
    return Outlines(file, str(content.get("imagePath") or file.name), size, shapes, _draw_labelme)


def _draw_labelme(shapes: Shapes, size: Size) -> Mask:
    canvas = Image.new("1", size[::-1])
    draw = ImageDraw.Draw(canvas)
    for shape in shapes:
        form, corners = shape.get("shape_type") or "polygon", _points(shape["points"], size)
        points = [(x, y) for x, y in corners.tolist()]
        ink = int(kind(str(shape["label"])) != BACKGROUND)
        circle = functools.partial(draw.circle, fill=ink)
        if form in ("polygon", "oriented_rectangle"):
            draw.polygon(points, fill=ink, outline=ink)
        elif form == "rectangle":
            draw.rectangle([*corners.min(0), *corners.max(0)], fill=ink)
        elif form == "circle":
            circle(points[0], math.dist(*points))
        elif form in ("line", "linestrip"):
            draw.line(points, fill=ink, width=_LINE_WIDTH)
        elif form == "point":
            circle(points[0], _POINT_RADIUS)
        elif form == "mask":
            patch = np.asarray(open_pages(base64.b64decode(shape["mask"]), "its mask")[0]) > 0
            canvas.paste(ink, (int(points[0][0]), int(points[0][1])), Image.fromarray(patch))
        else:
            raise ValueError(f"its type is {form!r}")
    return np.asarray(canvas) > 0


def _points(numbers: Any, size: Size) -> Float[np.ndarray, "points 2"]:
    points, sides = np.array(numbers, float).reshape(-1, 2), np.array(size[::-1])
    is_near = (np.abs(points - sides / 2) <= 1.5 * sides).all()
    if not (
        len(points) and is_near and (points.min(0) <= sides).all() and points.max(0).min() >= 0
    ):
        raise ValueError("it lies outside the photo")
    return points
