"""Hardmax does not take the first of equal maxima.

https://github.com/openvinotoolkit/openvino/issues/33398
Right: exit 1; operator: pick (Hardmax)
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[6,40] x) => (float[6,4] y) {
  [limit] a = Clip (x, low, high)
  [pick] b = Hardmax (a)
  [head] y = MatMul (b, w)
}""",
    {"low": np.float32(0), "high": np.float32(1), "w": rand(40, 4)},
)
config("runtime: openvino", x=rand(6, 40))
