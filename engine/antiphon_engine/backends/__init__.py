"""Model back ends: each module implements one of the interfaces in `interfaces.py`."""
