"""An already-fp16 model, with a sequence inside, whose first Cast overflows.

https://github.com/microsoft/onnxruntime/issues/8787
Right: exit 1; operator: to_half (Cast); kind: overflow
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[4,16] x) => (float[4,4] y) {
  [to_half] h = Cast <to=10> (x)
  [proj] a = MatMul (h, w1)
  [split] parts = SplitToSequence <axis=1> (a, size)
  [first] p = SequenceAt (parts, zero)
  [head] b = MatMul (p, w2)
  [to_float] y = Cast <to=1> (b)
}""",
    {
        "w1": rand(16, 16, scale=0.01).astype(np.float16),
        "size": np.int64(8),
        "zero": np.int64(0),
        "w2": rand(8, 4).astype(np.float16),
    },
)
x = rand(4, 16)
x[1, 3] = 1e5
config(x=x)
