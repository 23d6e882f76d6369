"""A third statement of every layer, from its options as the spec writes them. It reads nothing from the IR.

Both backends take their windows from the IR, so they would agree on a wrong padding rule. Here convolution and pooling
visit one position at a time, and the other layers are PyTorch's functions with PyTorch's defaults.
"""

import math
from functools import reduce
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F

EDGES = {
    "vertical_edge": [[1, 0, -1], [1, 0, -1], [1, 0, -1]],
    "horizontal_edge": [[1, 1, 1], [0, 0, 0], [-1, -1, -1]],
    "sobel_x": [[1, 0, -1], [2, 0, -2], [1, 0, -1]],
    "sobel_y": [[1, 2, 1], [0, 0, 0], [-1, -2, -1]],
    "scharr_x": [[3, 0, -3], [10, 0, -10], [3, 0, -3]],
    "scharr_y": [[3, 10, 3], [0, 0, 0], [-3, -10, -3]],
}


def two(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def sides(padding):
    return [two(axis) for axis in two(0 if padding == "valid" else padding)]


def windows(size, kernel, stride, dilation, padding, axis, ceil=False):
    """For each output along one axis, the input position under each tap; and where the padding ends."""
    span = (kernel - 1) * dilation + 1
    if padding == "same":
        missing = max(0, (math.ceil(size / stride) - 1) * stride + span - size)
        before, after = math.floor(missing / 2), math.ceil(missing / 2)
    else:
        before, after = sides(padding)[axis]
    found, start = [], -before
    while True:
        fits = start + span <= size + after
        earlier_fell_short = start - stride + span < size + after
        if not (earlier_fell_short and start < size if ceil else fits):
            return found, size + after
        found.append([start + tap * dilation for tap in range(kernel)])
        start += stride


def slide(x, options, kernel, stride):
    """Each output position's taps that lie on the input, and how many lie on the input or its padding."""
    stride, dilation = two(options.get("stride", stride)), two(options.get("dilation", 1))
    padding, (height, width) = options.get("padding", "valid"), x.shape[2:]
    (rows, bottom), (cols, right) = (
        windows(x.shape[2 + axis], kernel[axis], stride[axis], dilation[axis], padding, axis, options.get("ceil"))
        for axis in (0, 1)
    )

    def taps(row, col):
        everywhere = [(a, b, i, j) for (a, i), (b, j) in product(enumerate(row), enumerate(col))]
        inside = [(a, b, i, j) for a, b, i, j in everywhere if 0 <= i < height and 0 <= j < width]
        return np.array(inside, int).reshape(-1, 4).T, sum(i < bottom and j < right for _, _, i, j in everywhere)

    return [[taps(row, col) for col in cols] for row in rows]


def stacked(grid):
    return np.array(grid).transpose(2, 3, 0, 1)


def convolve(x, dense, options):
    """`dense` has a kernel for every filter and every channel."""
    grid = slide(x, options, dense.shape[2:], 1)
    return stacked(
        [[np.tensordot(x[..., i, j], dense[..., a, b], ((1, 2), (1, 2))) for (a, b, i, j), _ in row] for row in grid]
    )


def block_diagonal(weight, groups):
    """(A, B/G, ...) -> (A, B, ...), with zeros between different groups."""
    each, others = len(weight) // groups, weight.shape[1]
    dense = np.zeros((len(weight), others * groups, *weight.shape[2:]))
    for index, kernels in enumerate(weight):
        group = index // each
        dense[index, group * others : (group + 1) * others] = kernels
    return dense


def conv(x, options, state):
    dense = block_diagonal(state["weight"], options.get("groups", 1))
    assert dense.shape == (options["filters"], x.shape[1], *two(options["kernel"]))
    for index, channels in enumerate(options.get("connections", ())):
        dense[index, [channel for channel in range(x.shape[1]) if channel not in channels]] = 0
    return convolve(x, dense, options) + (state["bias"][:, None, None] if options.get("bias", True) else 0)


def fixed_filter(x, options):
    kernels = np.array([EDGES[kernel] if isinstance(kernel, str) else kernel for kernel in options["kernels"]], float)
    kernels /= kernels[0].size if options.get("mean") else 1
    if options.get("per_channel"):
        return np.concatenate([convolve(x[:, [c]], kernels[:, None], options) for c in range(x.shape[1])], 1)
    return convolve(x, np.stack([kernels] * x.shape[1], 1), options)


def deconv(x, options, state):
    dense = block_diagonal(state["weight"], options.get("groups", 1))
    assert dense.shape == (x.shape[1], options["filters"], *two(options["kernel"]))
    stride, dilation, extra = (
        two(options.get(*pair)) for pair in (("stride", 1), ("dilation", 1), ("output_padding", 0))
    )
    spans = [(kernel - 1) * gap + 1 for kernel, gap in zip(dense.shape[2:], dilation, strict=True)]
    size = [(x.shape[2 + axis] - 1) * stride[axis] + spans[axis] + extra[axis] for axis in (0, 1)]
    y = np.zeros((len(x), options["filters"], *size))
    for i, j in np.ndindex(x.shape[2:]):
        top, left = i * stride[0], j * stride[1]
        painted = np.tensordot(x[..., i, j], dense, 1)
        y[..., top : top + spans[0] : dilation[0], left : left + spans[1] : dilation[1]] += painted
    if options.get("padding") == "same":
        top, left = ((span - step) // 2 for span, step in zip(spans, stride, strict=True))
        y = y[..., top : top + x.shape[2] * stride[0], left : left + x.shape[3] * stride[1]]
    else:
        (top, bottom), (left, right) = sides(options.get("padding", "valid"))
        y = y[..., top : size[0] - bottom, left : size[1] - right]
    return y + (state["bias"][:, None, None] if options.get("bias", True) else 0)


def pool(kind, x, options):
    def pooled(taps, with_padding):
        values = x[..., taps[2], taps[3]]
        if kind == "maxpool":
            return values.max(-1)
        counts_padding = options.get("count_padding", options.get("padding") != "same")
        return values.sum(-1) / (with_padding if counts_padding else values.shape[-1])

    kernel = two(options["kernel"])
    return stacked([[pooled(*window) for window in row] for row in slide(x, options, kernel, kernel)])


def apply(kind, options, state, inputs):
    """One layer in float64. `state` has its own weights, as `weight`, `bias` and so on."""
    match kind:
        case "conv":
            return conv(inputs[0], options, state)
        case "deconv":
            return deconv(inputs[0], options, state)
        case "filter":
            return fixed_filter(inputs[0], options)
        case "maxpool" | "avgpool":
            return pool(kind, inputs[0], options)
    tensors = {key: torch.tensor(array) for key, array in state.items()}
    return in_pytorch(kind, options, tensors, *(torch.tensor(x.copy()) for x in inputs)).numpy()


def in_pytorch(kind, options, state, x, *others):
    def each_channel(values):
        return torch.as_tensor(values, dtype=x.dtype).view(-1, *[1] * (x.ndim - 2))

    def given(*names):
        return {name: options[name] for name in names if name in options}

    affine = kind.endswith("norm") and options.get("affine", True)
    norm = given("eps") | ({"weight": state["weight"], "bias": state["bias"]} if affine else {})
    match kind:
        case "fc":
            return F.linear(x.flatten(1), state["weight"], state["bias"] if options.get("bias", True) else None)
        case "global_avgpool":
            return F.adaptive_avg_pool2d(x, 1)
        case "global_maxpool":
            return F.adaptive_max_pool2d(x, 1)
        case "adaptive_avgpool":
            return F.adaptive_avg_pool2d(x, options["size"])
        case "batchnorm":
            return F.batch_norm(x, state["running_mean"], state["running_var"], **norm)
        case "groupnorm":
            return torch.group_norm(x, options["groups"], **norm)
        case "layernorm":
            return F.layer_norm(x.movedim(1, -1), x.shape[1:2], **norm).movedim(-1, 1)
        case "lrn":
            return F.local_response_norm(x, **options)
        case "scale":
            return x * each_channel(state["weight"]) + each_channel(state["bias"] if options.get("bias") else 0)
        case "normalize":
            return (x - each_channel(options["mean"])) / each_channel(options["std"])
        case "dropout" | "identity":
            return x
        case "softmax" | "log_softmax":
            return getattr(F, kind)(x, 1)
        case "flatten":
            return x.flatten(1)
        case "reshape":
            *plane, channels = np.atleast_1d(options["shape"])
            return x.reshape(len(x), channels, *plane)
        case "upsample":
            return F.interpolate(x, scale_factor=two(options["factor"]), **given("mode", "align_corners"))
        case "pad":
            rows, cols = sides(options["padding"])
            return F.pad(x, (*cols, *rows), options.get("mode", "zeros").replace("zeros", "constant"))
        case "crop":
            for axis, size in enumerate(two(options["size"]), start=2):
                x = x.narrow(axis, math.floor((x.shape[axis] - size) / 2), size)
            return x
        case "slice":
            return x[:, options["start"] : options["stop"]]
        case "channel_shuffle":
            return F.channel_shuffle(x.reshape(*x.shape[:2], -1), options["groups"]).reshape(x.shape)
        case "pixel_shuffle":
            return F.pixel_shuffle(x, options["factor"])
        case "add":
            return sum(others, x)
        case "mul":
            axes = max(each.ndim for each in (x, *others))
            return reduce(torch.mul, (each if each.ndim == axes else each[..., None, None] for each in (x, *others)))
        case "concat":
            return torch.cat((x, *others), 1)
    return getattr(F, kind)(x, *options.values())
