"""Modules exported as ONNX functions; the norm's square overflows float16 inside one.

https://github.com/openvinotoolkit/nncf/pull/3260
Right: exit 1 (fp16 only); operator: square inside norm; kind: overflow; the search finds a keep_float
"""

from making import config, rand, save

save(
    """g (float[4,16] x) => (float[4,4] y) {
  [block1] a = local.Dense (x, w1)
  [norm] b = local.Norm (a)
  [block2] y = local.Dense (b, w2)
}
<domain: "local", opset_import: ["": 17]>
Dense (i, w) => (o) {
  [product] p = MatMul (i, w)
  [act] o = Relu (p)
}
<domain: "local", opset_import: ["": 17]>
Norm (i) => (o) {
  [square] s = Mul (i, i)
  [mean] m = ReduceMean <axes=[-1]> (s)
  [root] r = Sqrt (m)
  [divide] o = Div (i, r)
}""",
    {"w1": rand(16, 16, scale=60), "w2": rand(16, 4)},
    more=', "local": 1',
)
config(extra="sweep: {app.precision: [fp32, fp16, int8]}\ndiagnose: {search: true}\n", x=rand(4, 16))
