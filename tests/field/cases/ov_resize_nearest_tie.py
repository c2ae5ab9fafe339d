"""Nearest Resize from 20 to 6 takes the wrong neighbour at a tie.

https://github.com/openvinotoolkit/openvino/issues/36023
Right: exit 1; operator: shrink (Resize)
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[1,3,4,20] x) => (float[1,4,4,6] y) {
  [stem] a = Conv (x, w1)
  [shrink] b = Resize <mode="nearest", nearest_mode="round_prefer_ceil"> (a, "", "", sizes)
  [head] y = Conv (b, w2)
}""",
    {"w1": rand(4, 3, 1, 1), "sizes": np.array([1, 4, 4, 6]), "w2": rand(4, 4, 1, 1)},
)
config("runtime: openvino", x=rand(1, 3, 4, 20))
