"""A scikit-learn classifier's default export ends in ZipMap, a sequence of maps.

https://github.com/triton-inference-server/onnxruntime_backend/issues/94
Right: passed, with the probabilities compared
"""

from making import config, rand, save

save(
    """g (float[N,4] x) => (int64[N] label, seq(map(int64, float)) probability) {
  [scale] a = ai.onnx.ml.Scaler <offset=[0.1,0.2,0.3,0.4], scale=[1.0,2.0,0.5,1.5]> (x)
  [classify] label, scores = ai.onnx.ml.LinearClassifier <classlabels_ints=[0,1,2], post_transform="SOFTMAX",
    coefficients=[1.0,0.5,-1.0,0.2,-0.3,0.8,0.1,-0.6,0.4,-0.9,0.7,0.3], intercepts=[0.0,0.1,-0.1]> (a)
  [zip] probability = ai.onnx.ml.ZipMap <classlabels_int64s=[0,1,2]> (scores)
}""",
    {},
    more=', "ai.onnx.ml": 1',
)
config(x=rand(5, 4))
