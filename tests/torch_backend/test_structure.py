"""Paths, groups and blocks: the classes that they become, and that those compute the network."""

import ast
import random
import re

import pytest
import torch
from torch import nn

import cnnspec
from cnnspec.backends.torch import source
from cnnspec.backends.torch.preamble import library
from tests.torch_backend.support import assert_same, batch, checked_module, model


def own_classes(net):
    return [name for name in re.findall(r"^class (\w+)", source(net), re.MULTILINE) if name not in library()]


@pytest.mark.parametrize(
    ("name", "classes", "line"),
    [
        ("resnet18", ["BasicBlock"], "if self.downsample is not None:"),
        ("resnet50", ["Bottleneck"], "if stride != 1 or in_channels != 4 * width:"),
        ("mobilenet_v2", ["Unit", "Inverted"], "self.use_skip = stride == 1 and in_channels == filters"),
    ],
)
def test_a_block_is_one_class(name, classes, line):
    net = cnnspec.load(f"zoo:{name}")
    assert len(own_classes(net)) == len(classes) + 1 == len({scope.block for scope in net.scopes} - {None}) + 1
    assert line in source(net)


def test_a_class_takes_the_blocks_own_parameters():
    net = model(
        "unit(8, 3) unit(16, 5) unit(6, 1, norm=false)",
        blocks="block unit(width, k, norm=true) { conv(2 * width, k, padding=same) if norm { batchnorm } }",
    )
    text = source(net)
    assert "def __init__(self, in_channels: int, width: int, k: int, norm: bool) -> None:" in text
    assert "nn.Conv2d(in_channels, 2 * width, kernel_size=k, padding=k // 2)" in text
    assert "        if norm:\n" in text
    checked_module(net)


def test_steps_that_only_some_uses_have_are_guarded_by_their_cause():
    net = model(
        "b(4, 1, 1, relu) b(4, 2, 1, silu) b(8, 2, 2, relu) b(8, 1, 2, silu)",
        blocks="""block b(f, wide, s, act) {
          let x = in
          if wide > 1 { expand: conv(in.channels * wide, 1) }
          conv(f, 1, stride=s) act
          if s == 1 and x.channels == f { add(x, in) }
        }""",
    )
    text = source(net)
    assert text.count("self.conv1(") == 1
    assert all(test in text for test in ("if wide != 1:", 'if act == "relu":', "= s == 1 and in_channels == f"))
    checked_module(net)


def test_a_string_argument_never_enters_the_text():
    net = model("""b('a") or exit("') b("plain")""", blocks='block b(word) { conv(4, 1) if word == "plain" { relu } }')
    assert "exit" not in source(net)
    checked_module(net)


def test_a_chain_is_a_sequential_and_a_head_stays_a_linear():
    module = checked_module(
        model("features: { conv(4, 3) relu } for i in range(2) { more: conv(4, 1) } global_avgpool fc: fc(2)")
    )
    assert (type(module.features), type(module.more), type(module.fc)) == (nn.Sequential, nn.Sequential, nn.Linear)


@pytest.mark.parametrize(
    ("blocks", "steps", "classes"),
    [
        ("", "", 0),
        ("", "a: identity\n output(a, a)", 0),
        ("", "let x = in\n conv(2, 1)\n output(x, in)", 0),
        ("", "a: conv(2, 1)\n conv(3, 1) add(in, in)\n from(a)", 0),
        ("", "f: { conv(4, 1) relu conv(4, 1) relu }\n add(f.1, in)\n output(in, f.2)", 0),
        ("", "f: { append: conv(4, 1) pop: relu } g: { keys: conv(4, 1) add(in, in) 7: relu } h.x.3: conv(4, 1)", 0),
        ("", "for i in range(3) { a: conv(4, 1)\n b: relu }", 0),
        ("", "g: { add { | conv(4, 1) | identity } relu conv(4, 1) }", 0),
        ("", "{ a: " * 60 + "conv(4, 1)" + " }" * 60, 0),
        ("block b { a: conv(4, 1)\n conv(4, 1) }", "p: b\n q: b\n r: b\n add(p.a, in)", 2),
        ("block b(other) { add(other, in) relu }", "s: conv(4, 1)\n conv(4, 1) b(s) b(s) b(in)", 2),
        ("block b(act) { conv(4, 1) act conv(4, 1) act }", "b(relu) b(gelu) b(batchnorm) b(conv(4, 1))", 1),
        ("block b(s) { conv(4, 3, stride=s, padding=same) maxpool(s, stride=1, padding=same) }", "b(1) b(2)", 1),
        ("block b(n) { add { | conv(n, 1) relu | if in.channels != n { conv(n, 1) } } }", "b(4) b(8)", 1),
        ("block b(n) { if n > 1 { concat { | relu | tanh } } else { mul { | relu | identity } } }", "b(1) b(2)", 1),
        ("block b(n) { repeat n { conv(4, 1) relu } }", "b(1) b(3) b(2)", 1),
        ("block b(n) { g: { repeat n { { conv(4, 1) if n > 1 { relu } } } } }", "b(1) b(3) b(2)", 1),
        ("block b(n) { 0: conv(4, 1)\n if n > 1 { 1: batchnorm } }", "b(1) b(2)", 1),
        ("block b(n) { conv(4, 1) if n > 0 { b(n - 1) } }", "b(2) b(1)", 3),
        (
            "block b(n) { if n > 0 { p: conv(4, 1)\n q: batchnorm } else { q: batchnorm\n p: conv(4, 1) } }",
            "b(0) b(1)",
            1,
        ),
        ("block nn(self, torch, lambda, é) { conv(self, torch) conv(lambda, é) }", "nn(2, 1, 3, 2) nn(5, 2, 4, 1)", 1),
        ("block net { conv(4, 1) } block 块 { scale } block Group { net 块 }", "Group Group", 3),
    ],
)
def test_computes_the_network(blocks, steps, classes):
    net = model(steps, blocks=blocks)
    checked_module(net)
    assert len(own_classes(net)) == classes + 1


@pytest.mark.parametrize("name", ["Scale", "Constants", "check_input", "x", "self", "Unit"])
def test_the_models_name_hides_nothing(name):
    net = cnnspec.loads(f"block unit {{ scale }} model {name} {{ input(2x2x1) unit normalize(1, 2) }}")
    assert type(checked_module(net)).__name__ == name


def random_steps(chance, blocks, depth=0):
    """Steps that keep a 4-channel image's size, and that depend on the parameters `n` and `on`."""

    def inner():
        return random_steps(chance, blocks, depth + 1)

    def label():
        return chance.choice(["", "", f"l{chance.getrandbits(30)}: ", f"d.{chance.getrandbits(30)}: "])

    simple = [
        "relu",
        "batchnorm",
        "identity",
        "sigmoid",
        "conv(4, n, padding=same)",
        "conv(2 * n, 1) conv(4, 1, bias=on)",
    ]
    simple += ["add(x, in)", "mul(in, x)", "from(x) scale", "add(in, other)"]
    simple += [f"{block}({arguments})" for block in blocks for arguments in ("n, not on, x", "4 - n, on, in")]
    nested = [
        lambda: f"{label()}{{ tanh {inner()} }}",
        lambda: f"{label()}{{ conv(4, 1) if on {{ relu }} }}",
        lambda: f"{label()}add {{ | {inner()} | {inner()} }}",
        lambda: f"concat {{ | {inner()} | {inner()} }} conv(4, 1)",
        lambda: f"if on {{ {inner()} }}",
        lambda: f"if n > 1 {{ {inner()} }} else {{ {inner()} }}",
        lambda: f"repeat n {{ {inner()} }}",
    ]
    steps = (
        chance.choice(nested)() if depth < 2 and chance.random() < 0.4 else chance.choice(simple)
        for _ in range(chance.randint(1, 3))
    )
    return "\n".join(steps)


def random_network(seed):
    chance = random.Random(seed)
    blocks = "\n".join(
        f"block {name}(n, on, other) {{ let x = in\n {random_steps(chance, 'ab'[:place])} }}"
        for place, name in enumerate("ab")
    )
    uses = (
        f"{chance.choice('ab')}({chance.randint(1, 3)}, {chance.choice(['true', 'false'])}, first)" for _ in range(5)
    )
    return model(f"first: conv(4, 1)\n tanh {' tanh '.join(uses)}", "3x3x4", blocks)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("seed", range(60))
def test_random_blocks_compute_the_network(seed):
    net = random_network(seed)
    module = checked_module(net)
    if seed % 6 == 0:
        assert_same(torch.jit.script(module)(batch(net)), module(batch(net)))


def test_a_long_model_holds_few_tensors_at_once():
    text = source(model("repeat 300 { add { | conv(4, 1) | identity } concat { | relu | tanh } conv(4, 1) }"))
    stores = (node for node in ast.walk(ast.parse(text)) if isinstance(getattr(node, "ctx", None), ast.Store))
    assert len({node.id for node in stores if isinstance(node, ast.Name)}) < 25


def test_a_path_too_deep_for_pytorch_is_refused():
    with pytest.raises(cnnspec.CallError, match="cannot nest modules 240 deep"):
        source(model(".".join("a" * 240) + ": relu"))
