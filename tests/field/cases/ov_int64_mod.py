"""int64 Mod is wrong on large values, so hashed ids pick other rows.

https://github.com/openvinotoolkit/openvino/issues/35829
Right: exit 1; operator: bucket (Mod)
"""

import numpy as np
from making import config, rand, rng, save

save(
    """g (int64[16] ids) => (float[16,4] y) {
  [bucket] b = Mod (ids, rows)
  [embed] e = Gather (table, b)
  [head] y = MatMul (e, w)
}""",
    {"rows": np.int64(97), "table": rand(97, 8), "w": rand(8, 4)},
)
config("runtime: openvino", ids=rng.integers(10**8, 2 * 10**9, 16))
