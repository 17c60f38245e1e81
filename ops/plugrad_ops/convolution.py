"""Convolution, and its transposes in the input and in the filter.

Each of the three has its gradients among the other two. Kernels see `strides` and `dilations` as
(height, width), and `padding` as ((top, bottom), (left, right)).
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from plugrad_core.extend import REQUIRED, Record, Sample, Sampler, Spec, Tensor
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import windows
from plugrad_ops.define import define, in_float32, move_axis, parse, require, reshape
from plugrad_ops.shapes import Shape, as_shape

_GEOMETRY = {"strides": 1, "padding": "VALID", "dilations": 1}


def _geometry(
    images: Shape, filter: Shape, strides: Any, padding: Any, dilations: Any
) -> dict[str, Any]:
    windows.require_images(images, "the input")
    require(
        len(filter) == 4 and min(filter[:3]) > 0,
        "the filter needs the axes (height, width, in channels, out channels), "
        "and the first three cannot be empty.",
    )
    groups, rest = divmod(images[3], filter[2])
    require(
        groups and not rest,
        f"the input's {images[3]} channels are no multiple of the filter's {filter[2]}.",
    )
    require(
        not filter[3] % groups,
        f"the filter's {filter[3]} output channels do not divide into {groups} groups.",
    )
    strides, dilations = (
        windows.as_pair(strides, "strides"),
        windows.as_pair(dilations, "dilations"),
    )
    padding = windows.as_padding(padding, images[1:3], filter[:2], strides, dilations)
    return {"strides": strides, "padding": padding, "dilations": dilations}


def _output_shape(images: Sequence[int], filter: Sequence[int], **geometry: Any) -> Shape:
    down, across = windows.slides(images, tuple(filter[:2]), **geometry)
    return (images[0], down.steps, across.steps, filter[3])


def _transposed(result: Shape, images: Shape, filter: Shape, g: Spec, **geometry: Any) -> Spec:
    wanted = _output_shape(images, filter, **geometry)
    require(g.shape == wanted, f"out_backprop must have the output's shape, {wanted}.")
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
    groups = x.shape[3] // filter.shape[2]
    patches = windows.patches(x, *windows.slides(x.shape, filter.shape[:2], **geometry))
    product = _by_group(patches, groups, 3) @ _by_group(filter, groups, 3)
    return _joined(product, (*patches.shape[:3], filter.shape[3]))


def _for_input(filter: Tensor, g: Tensor, input_sizes: Shape, **geometry: Any) -> Tensor:
    groups = input_sizes[3] // filter.shape[2]
    product = raw.MatMul(_by_group(g, groups, 3), _by_group(filter, groups, 3), transpose_b=True)
    patches = _joined(product, (*g.shape[:3], *filter.shape[:2], input_sizes[3]))
    return windows.overlap_add(patches, *windows.slides(input_sizes, filter.shape[:2], **geometry))


def _for_filter(x: Tensor, g: Tensor, filter_sizes: Shape, **geometry: Any) -> Tensor:
    groups = x.shape[3] // filter_sizes[2]
    patches = windows.patches(x, *windows.slides(x.shape, filter_sizes[:2], **geometry))
    product = raw.MatMul(_by_group(patches, groups, 3), _by_group(g, groups, 3), transpose_a=True)
    return _joined(product, filter_sizes)


def _gradient(op: Record, g: Tensor) -> list[Tensor | None]:
    """The upstream gradient takes the role of the op's output, and each input's is solved for."""
    roles = {"Conv2D": "xw", "Conv2DBackpropInput": "wy", "Conv2DBackpropFilter": "xy"}[op.name]
    known = dict(zip(roles, op.inputs, strict=True))
    x, w, y = (known.get(role, g) for role in "xwy")
    geometry = {name: op.get_attr(name) for name in _GEOMETRY}

    def solve(role: str) -> Any:
        if role == "x":
            return raw.Conv2DBackpropInput(w, y, input_sizes=tuple(x.shape), **geometry)
        if role == "w":
            return raw.Conv2DBackpropFilter(x, y, filter_sizes=tuple(w.shape), **geometry)
        return raw.Conv2D(x, w, **geometry)

    return [solve(role) if need else None for role, need in zip(roles, op.needs, strict=True)]


def _layouts(s: Sampler) -> Iterator[tuple[Shape, Shape, Shape, dict[str, Any]]]:
    """The shapes of the input, the filter and the output, with the attributes."""
    calls: list[tuple[Shape, Shape, dict[str, Any]]] = [
        ((1, s.m, s.n, 2), (3, 3, 2, 3), {"padding": "SAME"}),
        ((1, s.m + 2, s.n + 1, 2), (3, 2, 1, 4), {"strides": 2}),
        ((s.m, 3, 4, 1), (2, 2, 1, 2), {"dilations": (1, 2), "padding": ((1, 0), (2, 1))}),
    ]
    for images, filter, attrs in calls:
        geometry = _geometry(images, filter, **{**_GEOMETRY, **attrs})
        yield images, filter, _output_shape(images, filter, **geometry), attrs


def convolution(heading: str, formula: Any, **fields: Any) -> None:
    _, (first, second), _ = parse(heading)
    define(
        heading,
        family="bilinear",
        decomposition=in_float32(formula),
        gradient=_gradient,
        reads={first: [second], second: [first]},
        **fields,
    )


convolution(
    "Conv2D(input, filter): Slides a filter over images with their channels last. If it has fewer "
    "input channels than they do, it takes them in groups.",
    _convolve,
    attrs=_GEOMETRY,
    normalize=lambda x, filter, **attrs: _geometry(x.shape, filter.shape, **attrs),
    infer=lambda x, filter, **attrs: Spec(_output_shape(x.shape, filter.shape, **attrs), x.dtype),
    samples=lambda s: [
        Sample(s.values(*x), s.values(*w), **attrs) for x, w, _, attrs in _layouts(s)
    ],
)
convolution(
    "Conv2DBackpropInput(filter, out_backprop): The transpose of Conv2D in its input.",
    _for_input,
    attrs={"input_sizes": REQUIRED, **_GEOMETRY},
    normalize=lambda filter, g, input_sizes, **attrs: {
        "input_sizes": as_shape(input_sizes),
        **_geometry(as_shape(input_sizes), filter.shape, **attrs),
    },
    infer=lambda filter, g, input_sizes, **attrs: _transposed(
        input_sizes, input_sizes, filter.shape, g, **attrs
    ),
    samples=lambda s: [
        Sample(s.values(*w), s.values(*y), input_sizes=x, **attrs) for x, w, y, attrs in _layouts(s)
    ],
)
convolution(
    "Conv2DBackpropFilter(input, out_backprop): The transpose of Conv2D in its filter.",
    _for_filter,
    attrs={"filter_sizes": REQUIRED, **_GEOMETRY},
    normalize=lambda x, g, filter_sizes, **attrs: {
        "filter_sizes": as_shape(filter_sizes),
        **_geometry(x.shape, as_shape(filter_sizes), **attrs),
    },
    infer=lambda x, g, filter_sizes, **attrs: _transposed(
        filter_sizes, x.shape, filter_sizes, g, **attrs
    ),
    samples=lambda s: [
        Sample(s.values(*x), s.values(*y), filter_sizes=w, **attrs)
        for x, w, y, attrs in _layouts(s)
    ],
)
