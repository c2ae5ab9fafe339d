"""Fused integer operators land one step from the unfused ones; the model's output is uint8.

https://github.com/microsoft/onnxruntime/issues/32132
Right: passed: a quantised output is judged dequantised, and one step is rounding
"""

import numpy as np
from making import config, rng, save

save(
    """g (uint8[1,4,8,8] x) => (uint8[1,4,4,4] y) {
  [dq_in] a = DequantizeLinear (x, s, z)
  [pool] b = AveragePool <kernel_shape=[2,2], strides=[2,2]> (a)
  [q_out] y = QuantizeLinear (b, s, z)
}""",
    {"s": np.float32(0.037), "z": np.uint8(121)},
)
config(extra="sweep: {app.runtime: [onnxruntime, openvino]}\n", x=rng.integers(0, 256, (1, 4, 8, 8)).astype(np.uint8))
