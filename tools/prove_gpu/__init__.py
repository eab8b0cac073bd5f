"""Proves the GPU path in a few minutes, on random weights at the presets' sizes, with no network.

`__main__` and `kit` need only the standard library, since they bring in the packages for the rest.
"""
