"""Two Q/DQ pairs in a row are merged into one with another step.

https://github.com/microsoft/onnxruntime/issues/25259
Right: exit 1; operator: the piece q1, dq1, q2, dq2; hidden_by_dumping: true
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[4,16] x) => (float[4,8] y) {
  [act] a = Tanh (x)
  [q1] b = QuantizeLinear (a, coarse, zero)
  [dq1] c = DequantizeLinear (b, coarse, zero)
  [q2] d = QuantizeLinear (c, fine, zero)
  [dq2] e = DequantizeLinear (d, fine, zero)
  [head] y = MatMul (e, w)
}""",
    {"coarse": np.float32(0.5), "fine": np.float32(0.01), "zero": np.uint8(128), "w": rand(16, 8)},
)
config(x=rand(4, 16))
