"""A valid model loads only with optimisation off.

https://github.com/microsoft/onnxruntime/issues/32416
Right: exit 3, saying that the model runs with `app.optimization: none`
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[4] x, float[4] d) => (float[4] y) {
  [same] mid = Cast <to=1> (x)
  [invert] r = Div (one, d)
  [times] y = Mul (r, mid)
}""",
    {"one": np.float32(1)},
)
config(x=rand(4), d=rand(4) + 5)
