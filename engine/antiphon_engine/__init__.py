"""The engine process holds the media, the models and their caches. Its modules are private."""

import os

# Both libraries report usage unless told not to before their first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# An idle OpenMP thread of torch would spin for milliseconds on a core that onnxruntime needs.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
os.environ.setdefault("KMP_BLOCKTIME", "0")
