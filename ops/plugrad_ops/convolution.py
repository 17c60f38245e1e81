"""Convolution, and its transposes in the input and in the filter.

Each of the three has its gradients among the other two. Kernels see `strides` and `dilations` as a
number for each spatial axis, and `padding` as a pair for each: ((top, bottom), (left, right)).
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from plugrad_core.extend import REQUIRED, Call, Record, Sample, Sampler, Spec, Tensor
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes, windows
from plugrad_ops.define import define, parse, require
from plugrad_ops.measures import IMAGES, elements
from plugrad_ops.precision import in_float32
from plugrad_ops.shapes import Shape, as_shape
from plugrad_ops.tensors import move_axis, reshape

_ATTR_DOCS = {
    **attributes.WINDOW,
    "dilations": "tuple of ints: the step between the filter's taps on each spatial axis.",
}

_GEOMETRY = {"strides": 1, "padding": "VALID", "dilations": 1}


def _geometry(
    rank: int, images: Shape, filter: Shape, strides: Any, padding: Any, dilations: Any
) -> dict[str, Any]:
    windows.require_images(images, rank)
    require(
        len(filter) == rank + 2 and min(filter[:-1]) > 0,
        f"the filter needs the axes ({windows.AXES[rank]}, in channels, out channels), "
        "and only the last can be empty.",
    )
    groups, rest = divmod(images[-1], filter[-2])
    require(
        groups and not rest,
        f"the input's {images[-1]} channels are no multiple of the filter's {filter[-2]}.",
    )
    require(
        not filter[-1] % groups,
        f"the filter's {filter[-1]} output channels do not divide into {groups} groups.",
    )
    strides = windows.as_sizes(strides, rank, "strides")
    dilations = windows.as_sizes(dilations, rank, "dilations")
    padding = windows.as_padding(padding, images[1:-1], filter[:-2], strides, dilations)
    return {"strides": strides, "padding": padding, "dilations": dilations}


def _output_shape(images: Sequence[int], filter: Sequence[int], **geometry: Any) -> Shape:
    slides = windows.slides(images, tuple(filter[:-2]), **geometry)
    return (images[0], *(slide.steps for slide in slides), filter[-1])


def _transposed(result: Shape, images: Shape, filter: Shape, g: Spec, **geometry: Any) -> Spec:
    wanted = _output_shape(images, filter, **geometry)
    require(
        g.shape == wanted,
        f"out_backprop must have the output's shape: a convolution of {images} gives {wanted}, "
        f"so its transpose cannot take {g.shape}.",
    )
    return Spec(result, g.dtype)


def _by_group(x: Tensor, groups: int, row_axes: int) -> Tensor:
    """(groups, rows, columns), for a tensor whose last axis holds the groups one after another."""
    rows, inner = math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:-1])
    width = x.shape[-1] // groups
    split = move_axis(reshape(x, rows * inner, groups, width), 1, 0)
    return reshape(split, groups, rows, inner * width)


def _joined(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The inverse of `_by_group`."""
    split = reshape(x, len(x), math.prod(shape[:-1]), shape[-1] // len(x))
    return reshape(move_axis(split, 0, 1), *shape)


def _convolve(x: Tensor, filter: Tensor, **geometry: Any) -> Tensor:
    split = partial(_by_group, groups=x.shape[-1] // filter.shape[-2], row_axes=x.ndim - 1)
    patches = windows.patches(x, windows.slides(x.shape, filter.shape[:-2], **geometry))
    return _joined(split(patches) @ split(filter), (*patches.shape[: x.ndim - 1], filter.shape[-1]))


def _for_input(filter: Tensor, g: Tensor, input_sizes: Shape, **geometry: Any) -> Tensor:
    split = partial(_by_group, groups=input_sizes[-1] // filter.shape[-2], row_axes=g.ndim - 1)
    product = raw.MatMul(split(g), split(filter), transpose_b=True)
    patches = _joined(product, (*g.shape[:-1], *filter.shape[:-2], input_sizes[-1]))
    return windows.overlap_add(patches, windows.slides(input_sizes, filter.shape[:-2], **geometry))


def _for_filter(x: Tensor, g: Tensor, filter_sizes: Shape, **geometry: Any) -> Tensor:
    split = partial(_by_group, groups=x.shape[-1] // filter_sizes[-2], row_axes=x.ndim - 1)
    patches = windows.patches(x, windows.slides(x.shape, filter_sizes[:-2], **geometry))
    return _joined(raw.MatMul(split(patches), split(g), transpose_a=True), filter_sizes)


def _gradient(name: str, roles: str, op: Record, g: Tensor) -> list[Tensor | None]:
    """The upstream gradient takes the role of the op's output, and each input's is solved for.

    `roles` are those of the op's inputs in the convolution `name`, which is `y = name(x, w)`.
    """
    known = dict(zip(roles, op.inputs, strict=True))
    x, w, y = (known.get(role, g) for role in "xwy")
    geometry = {each: op.get_attr(each) for each in _GEOMETRY}

    def solve(role: str) -> Any:
        if role == "x":
            transpose = getattr(raw, f"{name}BackpropInput")
            return transpose(w, y, input_sizes=tuple(x.shape), **geometry)
        if role == "w":
            transpose = getattr(raw, f"{name}BackpropFilter")
            return transpose(x, y, filter_sizes=tuple(w.shape), **geometry)
        return getattr(raw, name)(x, w, **geometry)

    return [solve(role) if need else None for role, need in zip(roles, op.needs, strict=True)]


def _layouts(rank: int, s: Sampler) -> Iterator[tuple[Shape, Shape, Shape, dict[str, Any]]]:
    """The shapes of the input, the filter and the output, with the attributes."""
    uneven = {"strides": (1, 1, 2), "dilations": (2, 1, 1), "padding": ((1, 0), (0, 0), (0, 1))}
    one, two, three = s.tile, 2 * s.tile, 3 * s.tile  # Channels.
    calls: list[tuple[Shape, Shape, dict[str, Any]]] = [
        ((1, s.m, s.n, two), (3, 3, two, three), {"padding": "SAME"}),
        ((1, s.m + 2, s.n + 1, two), (3, 2, 1, 2 * two), {"strides": 2}),
        ((s.m, 3, 4, one), (2, 2, one, two), {"dilations": (1, 2), "padding": ((1, 0), (2, 1))}),
        ((1, 2, s.m, s.n, two), (2, 1, 2, two, three), {"padding": "SAME"}),
        ((s.m, 3, 2, 3, two), (2, 2, 1, one, two), uneven),
    ]
    for images, filter, attrs in calls:
        if len(images) == rank + 2:
            geometry = _geometry(rank, images, filter, **{**_GEOMETRY, **attrs})
            yield images, filter, _output_shape(images, filter, **geometry), attrs


_MODELS: dict[str, tuple[Shape, Shape, int]] = {
    "resnet": (IMAGES, (3, 3, 64, 64), 1),
    "stem": ((4, 224, 224, 3), (7, 7, 3, 64), 2),
    "bottleneck": ((4, 14, 14, 1024), (1, 1, 1024, 256), 1),
    "mobilenet": ((4, 28, 28, 192), (3, 3, 1, 192), 1),
    "resnet3d": ((1, 8, 28, 28, 128), (3, 3, 3, 128, 128), 1),
}
"""Inputs, filters and strides of ResNet-18, ResNet-50, MobileNetV2 and R3D-18."""


def _model_sample(roles: str, name: str, s: Sampler) -> Sample:
    x, w, stride = _MODELS[name]
    geometry = _geometry(len(x) - 2, x, w, stride, "SAME", 1)
    shapes = {"x": x, "w": w, "y": _output_shape(x, w, **geometry)}
    sizes = {"wy": {"input_sizes": x}, "xy": {"filter_sizes": w}}.get(roles, {})
    return Sample(*(s.values(*shapes[r]) for r in roles), strides=stride, padding="SAME", **sizes)


def _flops(roles: str, call: Call) -> int:
    """A multiply-add for each element of `y` and each weight that reaches it."""
    known = dict(zip(roles, call.inputs, strict=True))
    w, y = (known.get(role, call.outputs[0]) for role in "wy")
    return 2 * elements(y) * math.prod(w.shape[:-1])


def _define_convolutions(name: str, rank: int, images: str) -> None:
    geometry, layouts = partial(_geometry, rank), partial(_layouts, rank)
    batch = f"(batch, {windows.AXES[rank]}, channels)"
    taps = f"({windows.AXES[rank]}, in channels, out channels)"

    def bilinear(heading: str, roles: str, formula: Any, **fields: Any) -> None:
        _, (first, second), _ = parse(heading)
        define(
            heading,
            family="bilinear",
            decomposition=in_float32(formula),
            gradient=lambda op, g: _gradient(name, roles, op, g),
            reads={first: [second], second: [first]},
            flops=partial(_flops, roles),
            sizes={
                model: partial(_model_sample, roles, model)
                for model, (x, _, _) in _MODELS.items()
                if len(x) == rank + 2
            },
            **fields,
        )

    bilinear(
        f"{name}(input, filter): Slides a filter over {images}, without flipping it. `input` and "
        f"the result are {batch}, and `filter` is {taps}. If it has fewer input channels than "
        "`input`, it takes them in groups, each with consecutive input and output channels.",
        "xw",
        _convolve,
        attrs=_GEOMETRY,
        attr_docs=_ATTR_DOCS,
        normalize=lambda x, w, **attrs: geometry(x.shape, w.shape, **attrs),
        infer=lambda x, w, **attrs: Spec(_output_shape(x.shape, w.shape, **attrs), x.dtype),
        samples=lambda s: [
            Sample(s.values(*x), s.values(*w), **attrs) for x, w, _, attrs in layouts(s)
        ],
    )
    bilinear(
        f"{name}BackpropInput(filter, out_backprop): The transpose of {name} in its input. "
        f"`filter` is {taps}. `out_backprop` and the result are {batch}.",
        "wy",
        _for_input,
        attrs={"input_sizes": REQUIRED, **_GEOMETRY},
        attr_docs={**_ATTR_DOCS, "input_sizes": "tuple of ints: the result's shape."},
        normalize=lambda filter, g, input_sizes, **attrs: {
            "input_sizes": as_shape(input_sizes),
            **geometry(as_shape(input_sizes), filter.shape, **attrs),
        },
        infer=lambda filter, g, input_sizes, **attrs: _transposed(
            input_sizes, input_sizes, filter.shape, g, **attrs
        ),
        samples=lambda s: [
            Sample(s.values(*w), s.values(*y), input_sizes=x, **attrs)
            for x, w, y, attrs in layouts(s)
        ],
    )
    bilinear(
        f"{name}BackpropFilter(input, out_backprop): The transpose of {name} in its filter. "
        f"Both inputs are {batch}, and the result is {taps}.",
        "xy",
        _for_filter,
        attrs={"filter_sizes": REQUIRED, **_GEOMETRY},
        attr_docs={**_ATTR_DOCS, "filter_sizes": "tuple of ints: the result's shape."},
        normalize=lambda x, g, filter_sizes, **attrs: {
            "filter_sizes": as_shape(filter_sizes),
            **geometry(x.shape, as_shape(filter_sizes), **attrs),
        },
        infer=lambda x, g, filter_sizes, **attrs: _transposed(
            filter_sizes, x.shape, filter_sizes, g, **attrs
        ),
        samples=lambda s: [
            Sample(s.values(*x), s.values(*y), filter_sizes=w, **attrs)
            for x, w, y, attrs in layouts(s)
        ],
    )


_define_convolutions("Conv2D", 2, "images")
_define_convolutions("Conv3D", 3, "volumes")
