"""A scalar sample rate picks one of two branches, which hold all the work.

https://github.com/snakers4/silero-vad/pull/779
Right: every precision passes; the convolutions inside the If are quantised and their FLOPs counted
"""

import numpy as np
from making import config, rand, save

save(
    """g (float[1,2,16] x, int64 rate) => (float[1,4,14] y) {
  [is_wide] wide = Equal (rate, high)
  [branch] y = If (wide) <
    then_branch = a () => (float[1,4,14] p) { [conv16] c = Conv (x, w1)  [act16] p = Relu (c) },
    else_branch = b () => (float[1,4,14] q) { [conv8] d = Conv (x, w2)  [act8] q = Relu (d) }>
}""",
    {"high": np.int64(16000), "w1": rand(4, 2, 3), "w2": rand(4, 2, 3)},
)
config(
    extra="sweep: {app.runtime: [onnxruntime, openvino], app.precision: [fp32, fp16, int8]}\n",
    x=rand(1, 2, 16),
    rate=np.int64(16000),
)
