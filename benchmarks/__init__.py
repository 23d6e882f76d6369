"""Speed and memory, side by side with other tools. Run `python -m benchmarks --help` in a checkout.

A benchmark is any module here with a function `run()` that yields `harness.Row`s; its docstring is its heading.
"""
