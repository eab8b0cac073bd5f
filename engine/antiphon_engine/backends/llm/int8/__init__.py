"""Networks rebuilt at start-up as onnxruntime graphs with 8-bit weights, for the CPU."""
