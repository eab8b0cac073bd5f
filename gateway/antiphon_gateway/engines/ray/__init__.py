"""Runs engines on Ray, which places and restarts them. Media still flows over ZeroMQ."""

import os

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # before Ray's first import
