"""Engines as Ray actors. Ray places and restarts them; media still flows over ZeroMQ."""

import os

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # before Ray's first import
