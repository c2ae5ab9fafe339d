"""A look-alike of layer norm with keepdims=0 is fused into a real one, by OpenVINO too.

https://github.com/microsoft/onnxruntime/pull/31144
Right: exit 1; operator: divide, as the end of the fused norm
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[8,8] x) => (float[8,4] y) {
  [proj] a = MatMul (x, w1)
  [mean] m = ReduceMean <axes=[-1], keepdims=0> (a)
  [centre] c = Sub (a, m)
  [square] s = Pow (c, two)
  [variance] v = ReduceMean <axes=[-1], keepdims=0> (s)
  [add_eps] e = Add (v, eps)
  [root] r = Sqrt (e)
  [divide] n = Div (c, r)
  [gain] k = Mul (n, gamma)
  [shift] o = Add (k, beta)
  [head] y = MatMul (o, w2)
}""",
    {
        "w1": rand(8, 8),
        "two": np.float32(2),
        "eps": np.float32(1e-5),
        "gamma": rand(8),
        "beta": rand(8),
        "w2": rand(8, 4),
    },
)
config("runtime: openvino", x=rand(8, 8))
