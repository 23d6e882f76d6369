"""A spec just past each limit, and the code that refuses it. benchmarks/ times the same ones."""


def model(steps):
    return f"model m {{ input(8x8x1) {steps} }}"


PAST_THE_LIMIT = {
    "a file over 1 MiB": ("#" + "é" * 2**19, "file-too-large"),
    "nested braces": (model("{" * 101 + "relu" + "}" * 101), "too-deep"),
    "nested parentheses": ("let n = " + "(" * 100_000 + "1" + ")" * 100_000, "too-deep"),
    "nested lists": ("let n = " + "[" * 101 + "1" + "]" * 101, "too-deep"),
    "lists nested by name": ("let a0 = 1 " + "".join(f"let a{n + 1} = [a{n}] " for n in range(101)), "too-deep"),
    "an operator chain": ("let n = 1" + " + 1" * 101, "too-deep"),
    "a chain of signs": ("let n = " + "-" * 100_000 + "1", "too-deep"),
    "an else-if chain": (model("if false { } else " * 5_000 + "{ }"), "too-deep"),
    "endless recursion": ("block b { relu b }" + model("b"), "too-deep"),
    "recursion inside deep braces": ("block b {" + "if true {" * 95 + "b" + "}" * 96 + model("b"), "too-deep"),
    "recursion that branches": ("block b(n) { if n > 0 { b(n - 1) b(n - 1) } }" + model("b(90)"), "too-large"),
    "layers": (model("repeat 50_001 { conv(1, 1) }"), "too-large"),
    "layers that all differ": (model("for n in range(1, 60K) { conv(n, 1) }"), "too-large"),
    "passes of one loop": (model("repeat 10 ** 30 { }"), "too-large"),
    "passes in all": (model("repeat 1001 { repeat 1000 { if false { } } }"), "too-large"),
    "items of one list": ("let n = range(10 ** 30)", "too-large"),
    "items in all": (model("repeat 1001 { let _n = range(1000) }"), "too-large"),
    "items by doubling": ("let a0 = 1 " + "".join(f"let a{n + 1} = [a{n}, a{n}] " for n in range(60)), "too-large"),
    "work in a loop": (model("repeat 1M { assert " + " + ".join(["1 / 3"] * 50) + " > 0 }"), "too-large"),
    "comparing long lists": (
        "let a = range(400K) let b = range(400K)" + model("repeat 1K { assert a == b }"),
        "too-large",
    ),
    "a power": ("let n = 9 ** 9 ** 9", "number-too-large"),
    "a denominator": ("let n = 0.1 ** 31", "number-too-large"),
    "a product": ("let n = 10 ** 30 * 2", "number-too-large"),
    "an exponent": ("let n = 1e999999999", "number-too-large"),
    "a long literal": ("let n = " + "9" * 500_000, "number-too-large"),
    "a shape": (model("repeat 1000 { upsample(10 ** 20) }"), "number-too-large"),
}
