"""An old zoo model: IR 3, opset 7, weights listed as inputs, no node names.

https://github.com/microsoft/onnxruntime/issues/12860
Right: exit 0; operator: none; FLOPs: 16.3 k in every case
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[1,3,8,8] x, float[4,3,3,3] w1, float[4] s, float[4] b, float[4] m, float[4] v,
      float[5,64] w2, float[5] b2) => (float[1,5] y) {
  a = Conv <pads=[1,1,1,1], kernel_shape=[3,3]> (x, w1)
  n = BatchNormalization <spatial=1> (a, s, b, m, v)
  r = Relu (n)
  u = Upsample <scales=[1.0,1.0,2.0,2.0], mode="nearest"> (r)
  p = MaxPool <kernel_shape=[4,4], strides=[4,4]> (u)
  f = Flatten (p)
  d, mask = Dropout <ratio=0.5> (f)
  l = Gemm <transB=1> (d, w2, b2)
  y = Softmax (l)
}""",
    {
        "w1": rand(4, 3, 3, 3, scale=0.2),
        "s": rand(4),
        "b": rand(4),
        "m": rand(4),
        "v": np.ones(4, np.float32),
        "w2": rand(5, 64, scale=0.1),
        "b2": rand(5),
    },
    opset=7,
    ir=3,
)
config(extra="sweep: {app.runtime: [onnxruntime, openvino], app.precision: [fp32, bf16, int8]}\n", x=rand(1, 3, 8, 8))
