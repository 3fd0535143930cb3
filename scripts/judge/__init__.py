"""Holds gradc to ONNX Runtime and PyTorch on generated ONNX models. See docs/outside-checks.md."""
