"""A layer as a spec would write it."""

from cnnspec.ir.layers import Filter, Layer
from cnnspec.ir.shapes import show


def spell(layer: Layer) -> str:
    """`conv(64, 3, stride=2, padding=1)`: the shortest call that means this layer."""
    if isinstance(layer, Filter):
        arguments = [_literal(kernel) for kernel in layer.kernels]
    else:
        arguments = [spell_option(layer, name) for name in layer.positional if not is_default(layer, name)]
    named = [name for name in layer.options() if name not in layer.positional and not is_default(layer, name)]
    arguments += [f"{name}={spell_option(layer, name)}" for name in named]
    return f"{layer.kind}({', '.join(arguments)})" if arguments else layer.kind


def is_default(layer: Layer, option: str) -> bool:
    field = type(layer).model_fields[option]
    return bool(getattr(layer, option) == field.get_default(call_default_factory=True, validated_data=dict(layer)))


def spell_option(layer: Layer, option: str) -> str:
    """An option's value in its shortest form: `3` for 3x3, `1` for a border of 1 on all sides."""
    value = getattr(layer, option)
    if not isinstance(value, tuple) or option in ("connections", "kernels"):
        return _literal(value)
    if option == "shape":
        return show(value)
    if option == "padding" and all(before == after for before, after in value):
        value = (value[0][0], value[1][0])
    if len(set(value)) == 1 and not isinstance(value[0], tuple):
        return _literal(value[0])
    return show(value) if option in ("kernel", "stride", "dilation", "size", "factor") else _literal(value)


def _literal(value: object) -> str:
    match value:
        case bool():
            return "true" if value else "false"
        case float():
            return repr(value + 0.0).removesuffix(".0").replace("e-0", "e-").replace("e+", "e")
        case tuple():
            return f"[{', '.join(map(_literal, value))}]"
        case _:
            return str(value)
