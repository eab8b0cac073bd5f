"""Trains a very small Helios pipeline on drawn shapes, so that steering can be seen on a CPU."""

import os

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
