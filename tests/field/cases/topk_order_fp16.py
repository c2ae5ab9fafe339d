"""At fp16, near-equal scores change places in TopK, so the same boxes come in another order.

https://github.com/open-mmlab/mmdetection/issues/6564
Right: passed, saying that `best` (TopK) only changed the order
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[400,16] x) => (float[100] top, float[100,4] boxes) {
  [class_head] a = MatMul (x, w1)
  [class_unit] s = Sigmoid (a)
  [best] top, index = TopK (s, k)
  [box_head] b = MatMul (x, w2)
  [take] boxes = Gather (b, index)
}""",
    {"w1": rand(16, scale=0.25), "k": np.array([100]), "w2": rand(16, 4)},
)
config("precision: fp16", x=rand(400, 16))
