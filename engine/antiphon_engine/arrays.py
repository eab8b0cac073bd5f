"""The array type that passes between stages."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]  # frames, rows, columns, RGB
