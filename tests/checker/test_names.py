import pytest

from tests.checker.specs import codes, diagnostics, message, names, net, shape


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("conv(4, 1) relu6 conv(4, 1) relu6", "conv1 relu6_1 conv2 relu6_2"),
        ("conv(4, 1) conv1: conv(4, 1)", "conv2 conv1"),
        ("relu relu1.0: tanh", "relu2 relu1.0"),
        ("g: { conv(4, 1) bn: batchnorm relu }", "g.0 g.bn g.2"),
        ("{ relu } { relu }", "group1.0 group2.0"),
        ("g: { add { | relu | tanh } relu }", "g.0 g.1 g.2 g.3"),
        ("g: { relu tanh from(0) add(1, in) }", "g.0 g.1 g.2"),
        ("g: { let n = 2 repeat n { relu } if true { tanh } }", "g.0 g.1 g.2"),
        ("repeat 2 { stage: relu tanh }", "stage.0 tanh1 stage.1 tanh2"),
        ("repeat 2 { repeat 2 { s: relu } }", "s.0.0 s.0.1 s.1.0 s.1.1"),
        ("repeat 2 { s: { inner: relu } }", "s.0.inner s.1.inner"),
        ("s: repeat 2 { relu }", "s.0 s.1"),
        ("features.0: relu 7: relu", "features.0 7"),
        ("block: relu\n model: relu\n fc: relu\n add(block, model, fc)", "block model fc add1"),
        ("a: tanh\n A: tanh", "a A"),
        ("unit x: unit unit", "unit1.relu1 x.relu1 unit2.relu1"),
        ("größe: relu", "größe"),
    ],
)
def test_paths(steps, expected):
    assert names(steps, before="block unit { relu }") == expected.split()


@pytest.mark.parametrize(
    ("steps", "inputs"),
    [
        ("g: { relu tanh } add(g.0, g)", "g.0 g.1"),
        ("a: relu\n { { add(a, in) } }", "a a"),
        ("a: relu\n g: { a: tanh\n add(a, in) }", "g.a g.a"),
        ("repeat 2 { skip: relu\n tanh add(in, skip) }", "tanh2 skip.1"),
        ("repeat 2 { skip: relu } concat(skip.1, skip.0)", "skip.1 skip.0"),
        ("let x = in relu concat(in, x)", "relu1 input"),
        ("g: { { relu } tanh add(0.0, in) }", "g.0.0 g.1"),
        ("g: { { a: relu } tanh add(0.a, in) }", "g.0.a g.1"),
        ("relu tanh concat([relu1, tanh1])", "relu1 tanh1"),
        ("add { | relu | if false { tanh } }", "relu1 input"),
    ],
)
def test_lookup(steps, inputs):
    assert net(steps).layers[-1].inputs == tuple(inputs.split())


def test_a_block_does_not_see_its_callers_names():
    assert codes("a: relu b", before="block b { add(in, a) }") == ["unknown-name"]
    assert codes("let n = 4 conv(n, 1) b", before="block b { conv(n, 1) }") == ["unknown-name"]


def test_arguments_may_be_outputs_layers_and_blocks():
    blocks = "block join(skip, how=add) { how(in, skip) } block unit(act=relu, op=conv(bias=false)) { op(4, 1) act }"
    model = net("relu: relu unit(act=relu) unit(leaky_relu(0.2)) join(relu, concat) unit(join(relu))", before=blocks)
    assert " ".join(node.kind for node in model.layers) == "relu conv relu conv leaky_relu concat conv add"
    assert model.layers[-1].inputs == ("unit3.conv1", "relu")
    assert not model.layers[1].layer.bias


def test_a_constant_may_share_a_layers_word():
    assert net("let dropout = 0.25 dropout(dropout)").layers[0].layer.rate == 0.25


def test_a_constant_ends_at_its_brace():
    assert shape("{ let c = 2 conv(c, 1) } let c = 3 conv(c, 1)") == (8, 8, 3)
    assert codes("if true { let c = 2 conv(c, 1) } conv(c, 1)") == ["unknown-name"]


@pytest.mark.parametrize(
    ("before", "steps"),
    [
        ("", "a: relu\n a: relu"),
        ("", "g: { relu 0: relu }"),
        ("", "a: relu\n a.b: relu"),
        ("", "a.b: relu\n a: { relu }"),
        ("", "repeat 1 { a: relu } repeat 1 { a: relu }"),
        ("", "let c = 1 { let c = 2 conv(c, 1) }"),
        ("let c = 1", "let c = 2 conv(c, 1)"),
        ("block b(c) { let c = 2 conv(c, 1) }", "b(1)"),
        ("", "let c = 1 for c in [1] { conv(c, 1) }"),
        ("block b { relu } block b { relu }", "b"),
        ("block b(c, c) { conv(c, 1) }", "relu"),
    ],
)
def test_one_name_twice(before, steps):
    assert codes(steps, before=before) == ["duplicate-name"]


@pytest.mark.parametrize(
    "label",
    ["else", "in", "Input", "true", "class", "train", "half", "torch", "_x", "a.forward", "007", "1a", "\ufb01"],
)
def test_bad_label(label):
    assert codes(f"{label}: relu") == ["bad-name"]


@pytest.mark.parametrize(
    "spec",
    [
        *(f"model {name} {{ input(4) }}" for name in ("class", "train", "torch", "nn", "_x", "if", "super", "a.b")),
        *(f"block {name} {{ relu }}" for name in ("conv", "ReLU", "max", "input", "for")),
        "let from = 1",
        "let if = 1",
        "block b(in) { relu }",
    ],
)
def test_bad_name(spec):
    assert [found.code for found in diagnostics(spec)] == ["bad-name"]


def test_a_label_that_seems_to_cover_an_activation():
    assert "skip: { conv(4, 1) batchnorm relu }" in message("skip: conv(4, 1) batchnorm relu\n add(in, skip)")
    assert codes("skip: conv(4, 1) act\n add(in, skip)", before="let act = relu") == ["ambiguous-label"]
    assert codes("skip: conv(4, 1)\n relu add(in, skip)") == []
    assert codes("skip: { conv(4, 1) relu } add(in, skip)") == []
    assert codes("skip: conv(4, 1) relu") == []
    assert codes("skip: conv(4, 1) conv(4, 1) relu add(in, skip)") == []
