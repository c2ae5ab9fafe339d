"""A classifier exported without ZipMap, whose classes are words.

https://github.com/onnx/sklearn-onnx/issues/72
Right: passed, with the labels compared as text and the scores as numbers
"""

from making import config, rand, save

save(
    """g (float[N,4] x) => (string[N] label, float[N,3] scores) {
  [classify] label, scores = ai.onnx.ml.LinearClassifier <classlabels_strings=["ash","elm","oak"],
    post_transform="SOFTMAX",
    coefficients=[1.0,0.5,-1.0,0.2,-0.3,0.8,0.1,-0.6,0.4,-0.9,0.7,0.3], intercepts=[0.0,0.1,-0.1]> (x)
}""",
    {},
    more=', "ai.onnx.ml": 1',
)
config(x=rand(5, 4))
