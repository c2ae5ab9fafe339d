"""MatMulNBits with accuracy_level=4 rounds activations to int8, which one huge channel ruins.

https://github.com/microsoft/onnxruntime/issues/29849
Right: exit 1; operator: proj (MatMulNBits)
"""

import numpy as np
from making import config, rand, rng, save

weights = rng.integers(0, 16, (16, 64))
weights[:, [0, 32]] = 8  # The huge channels meet zero weights, so they add nothing to the right answer.
packed = (weights[:, ::2] | weights[:, 1::2] << 4).astype(np.uint8).reshape(16, 2, 16)
save(
    """g (float[4,64] x) => (float[4,16] y) {
  [proj] a = com.microsoft.MatMulNBits <K=64, N=16, bits=4, block_size=32, accuracy_level=4> (x, w, scales)
  [act] y = Tanh (a)
}""",
    {"w": packed, "scales": np.full(32, 0.02, np.float32)},
    more=', "com.microsoft": 1',
)
x = rand(4, 64)
x[:, [0, 32]] = 400
np.save("right.npy", np.tanh(x @ ((weights - 8) * 0.02).T).astype(np.float32))
config(extra="sweep: {app.runtime: [onnxruntime, openvino]}\n", x=x)
