"""The pooling twin of that report: SAME padding is sized without the dilation.

https://github.com/microsoft/onnxruntime/issues/20582
Right: ONNX Runtime fails, with `pool` (MaxPool) at fault for its shape; OpenVINO passes
"""

from making import config, rand, save

save(
    """g (float[1,3,8,8] x) => (float[1,4,1,1] y) {
  [stem] a = Conv (x, w1)
  [pool] b = MaxPool <kernel_shape=[3,3], dilations=[2,2], auto_pad="SAME_UPPER"> (a)
  [mean] y = GlobalAveragePool (b)
}""",
    {"w1": rand(4, 3, 1, 1)},
)
config(extra="sweep: {app.runtime: [onnxruntime, openvino]}\n", x=rand(1, 3, 8, 8))
