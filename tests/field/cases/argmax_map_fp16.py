"""A label map from ArgMax, of which rounding flips a few pixels.

https://github.com/microsoft/onnxruntime/issues/18233
Right: passed, with 1 of 2,304 labels reported as a near tie that `pick` flipped; a limit exists for that share
"""

from making import config, rand, save

save(
    """g (float[1,3,48,48] x) => (int64[1,48,48] labels) {
  [classes] a = Conv <pads=[1,1,1,1]> (x, w1)
  [pick] labels = ArgMax <axis=1, keepdims=0> (a)
}""",
    {"w1": rand(21, 3, 3, 3)},
)
config("precision: fp16", x=rand(1, 3, 48, 48))
