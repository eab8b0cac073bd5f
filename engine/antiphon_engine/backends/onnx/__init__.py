"""Builds and runs onnxruntime graphs."""
