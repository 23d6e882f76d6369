"""ONNX straight from the IR, without PyTorch, and ONNX Runtime to run it."""

from cnnspec.diagnostics import require

require("ONNX", "onnx")

from cnnspec.backends.onnx.export import save_onnx, to_onnx  # noqa: E402
from cnnspec.backends.onnx.runtime import OnnxModel, run_onnx  # noqa: E402

__all__ = ["OnnxModel", "run_onnx", "save_onnx", "to_onnx"]
