"""Boxes in pixels and scores share one int8 scale, so every score becomes 0.

https://github.com/microsoft/onnxruntime/issues/14233
Right: exit 1; operator: join (Concat); channels 4 to 7 are all zero
"""

import numpy as np
from making import config, rand, save
from onnxruntime import quantization

save(
    """g (float[1,3,8,8] x) => (float[1,8,64] y) {
  [stem] a = Conv <pads=[1,1,1,1]> (x, w1)
  [act] f = Relu (a)
  [box_head] b = Conv (f, w2)
  [box_unit] u = Sigmoid (b)
  [box_pixels] boxes = Mul (u, side)
  [class_head] c = Conv (f, w3)
  [class_unit] scores = Sigmoid (c)
  [join] j = Concat <axis=1> (boxes, scores)
  [flat] y = Reshape (j, shape)
}""",
    {
        "w1": rand(8, 3, 3, 3, scale=0.2),
        "w2": rand(4, 8, 1, 1, scale=0.7),
        "side": np.float32(640),
        "w3": rand(4, 8, 1, 1),
        "shape": np.array([1, 8, 64]),
    },
    path="float.onnx",
)
x = rand(1, 3, 8, 8)


class Reader(quantization.CalibrationDataReader):
    feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


quantization.quantize_static("float.onnx", "model.onnx", Reader(), activation_type=quantization.QuantType.QUInt8)
config(extra="golden: {model: float.onnx}\n", x=x)
