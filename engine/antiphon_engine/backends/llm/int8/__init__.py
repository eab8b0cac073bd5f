"""This package rebuilds networks at start-up as onnxruntime graphs with 8-bit weights."""
