"""Shapes and counts that come from papers, textbooks and other frameworks."""

import pytest

import cnnspec
from cnnspec.checker import check_file
from cnnspec.checker.sources import zoo_names
from tests.checker.specs import message, net, shape

ZOO = {
    "lenet5": ((32, 32, 3), 62_006, 651_720),
    "lenet5_1998": ((32, 32, 1), 60_000, None),
    "alexnet": ((227, 227, 3), 60_965_224, 724_406_816),
    "zfnet": ((224, 224, 3), 62_357_608, 1_168_032_896),
    "vgg16": ((224, 224, 3), 138_357_544, 15_470_264_320),
    "googlenet": ((224, 224, 3), 6_624_904, 1_498_376_192),
    "resnet18": ((224, 224, 3), 11_689_512, 1_814_073_344),
    "resnet50": ((224, 224, 3), 25_557_032, 4_089_184_256),
    "mobilenet_v2": ((224, 224, 3), 3_504_872, 300_774_272),
    "unet": ((572, 572, 1), 31_030_658, None),
}


def layers(name, *kinds):
    return [node for node in cnnspec.load(f"zoo:{name}").layers if node.kind in kinds]


@pytest.mark.parametrize("name", ZOO)
def test_zoo_totals(name):
    input, params, macs = ZOO[name]
    model = cnnspec.load(f"zoo:{name}")
    assert (model.input.shape, model.params) == (input, params)
    assert macs in (None, model.macs)


@pytest.mark.parametrize("name", zoo_names())
def test_every_zoo_spec_is_clean_and_has_a_budget(name):
    report = check_file(f"zoo:{name}")
    assert report.diagnostics == ()
    assert report.budgets or name == "blocks"


def test_lenet5_shapes():
    shapes = [node.shape for node in layers("lenet5", "conv", "maxpool", "flatten", "fc")]
    assert shapes == [(28, 28, 6), (14, 14, 6), (10, 10, 16), (5, 5, 16), (400,), (120,), (84,), (10,)]


def test_lenet5_1998_layer_by_layer():
    learned = layers("lenet5_1998", "conv", "scale", "fc")
    params = {node.name.partition(".")[0]: node.params for node in learned}
    assert params == {"C1": 156, "S2": 12, "C3": 1_516, "S4": 32, "C5": 48_120, "F6": 10_164}
    reads = " ".join("".join(map(str, channels)) for channels in learned[2].layer.connections)
    assert reads == "012 123 234 345 045 015 0123 1234 2345 0345 0145 0125 0134 1245 0235 012345"


def test_the_rest_of_the_zoo():
    assert [node.shape[0] for node in layers("zfnet", "conv", "maxpool")] == [110, 55, 26, 13, 13, 13, 13, 6]
    assert [node.layer.groups for node in layers("alexnet", "conv")] == [1, 2, 1, 2, 2]
    assert layers("vgg16", "maxpool")[-1].receptive_field == (212, 212)
    assert {node.layer.eps for node in layers("googlenet", "batchnorm")} == {1e-3}
    assert cnnspec.load("zoo:resnet18").buffers == 9_600
    assert cnnspec.load("zoo:unet").output_shapes == ((388, 388, 2),)
    assert cnnspec.load("zoo:mnist").params < 100_000
    assert [node.kind for node in cnnspec.load("zoo:mlp").layers] == ["flatten", "fc", "sigmoid", "fc"]
    assert cnnspec.load("zoo:xo").input.shape == (9, 9, 1)
    edges = cnnspec.load("zoo:edges", input="50x70x1")
    assert (edges.params, edges.output_shapes) == (0, ((48, 68, 6),))


def test_convolution_against_a_full_connection():
    assert net("conv(6, 5)", "32x32x3").params == 456
    assert net("flatten fc(28 * 28 * 6)", "32x32x3").params == 14_455_392


@pytest.mark.parametrize(
    ("input", "steps", "said"),
    [
        ("28x28x1", "conv(6, 5) maxpool(2) conv(16, 5) maxpool(2) flatten -> 400", ["is 256, not 400"]),
        (
            "28x28x1",
            "repeat 4 { conv(8, 3) maxpool(2) }",
            ["in pass 4", "28, 26, 13, 11, 5, 3, 1", "padding=same", "at least 46x46"],
        ),
        ("7x7x512", "fc(10)", ["7x7x512", "flatten"]),
        ("224x224x3", "conv(96, 11, stride=4) -> 55x55x96", ["= 54 with valid padding"]),
        ("8x8x69", "conv(64, 3, groups=4)", ["69 input channels", "4 equal groups"]),
    ],
)
def test_reported_mistakes_are_errors(input, steps, said):
    shown = message(steps, input)
    assert [part for part in said if part not in shown] == []


@pytest.mark.parametrize(
    ("size", "step", "result"),
    [
        (7, "conv(1, 3, dilation=2)", 3),
        (224, "conv(1, 7, stride=2, padding=same)", 112),
        (13, "maxpool(2, stride=1, padding=same)", 13),
        (112, "maxpool(3, stride=2)", 55),
        (112, "maxpool(3, stride=2, ceil=true)", 56),
        (5, "maxpool(2, padding=1, ceil=true)", 3),
    ],
)
def test_reported_sizes(size, step, result):
    assert shape(step, f"{size}x{size}x1") == (result, result, 1)


def test_same_puts_the_odd_row_at_the_bottom():
    (conv,) = net("conv(1, 7, stride=2, padding=same)", "224x224x3").layers
    assert [window.pad for window in conv.facts.windows] == [(2, 3), (2, 3)]


def test_reported_counts():
    norm = net("batchnorm", "8x8x64")
    assert (norm.params, norm.buffers) == (128, 128)
    assert net("conv(128, 3)", "128x128x1").macs == 18_289_152
    assert net("deconv(1, 2, stride=2)", "2x2x3").macs == 48
