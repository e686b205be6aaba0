"""Exported functions as ONNX."""
