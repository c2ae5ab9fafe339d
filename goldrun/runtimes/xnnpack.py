"""Reads the kernel times of a runtime that delegates to XNNPACK, and traces the kernels to the model's operators."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from goldrun.models.workload import CountedNode
from goldrun.schemas.errors import first_few
from goldrun.schemas.profiles import PS_PER_S, OperatorProfile, OperatorTime, Origin

#: XNNPACK keeps no name, but it keeps the order. Each family has a pattern for its kernels, and then ONNX's types.
_FAMILIES = (
    (r"convolution|(depthwise)?conv[23]d", ("Conv",)),
    (r"deconvolution|transposeconv", ("ConvTranspose",)),
    (r"fullyconnected|addmm", ("Gemm",)),
    (r"batchmatrixmultiply|batchmatmul|bmm", ("MatMul",)),
    (r"maxpool", ("MaxPool",)),
    (r"softmax", ("Softmax",)),
    (r"resize|upsample", ("Resize",)),
    (r"nativelayernorm", ("LayerNormalization",)),
    (r"embedding", ("Gather",)),
)
#: Each list of families is tried as one where its members do not add up. XNNPACK runs a 1x1 Conv as a product.
_MERGED = ((0, 2), (2, 3), (0, 2, 3))


def _sources(kinds: Sequence[str], nodes: Sequence[CountedNode]) -> dict[int, str]:
    """Pairs the kernels of a family with its operators in order, where there are as many of each."""
    plain, found = [re.sub(r"[ _]", "", kind.lower()) for kind in kinds], dict[int, str]()
    for members in (*((number,) for number in range(len(_FAMILIES))), *_MERGED):
        pattern = "|".join(_FAMILIES[number][0] for number in members)
        types = {kind for number in members for kind in _FAMILIES[number][1]}
        kernels = [index for index, kind in enumerate(plain) if re.match(pattern, kind)]
        tensors = [node.writes[0] for node in nodes if node.op_type in types and node.writes]
        if len(kernels) == len(tensors) and not found.keys() >= set(kernels):
            found |= zip(kernels, tensors, strict=True)
    return found


def read_kernel_times(path: Path, warmup: int, nodes: Sequence[CountedNode]) -> OperatorProfile:
    """Returns the mean inference after the first `warmup`.

    The file has each run's `seconds`, `kernels` and any `notes`. A kernel is its title, its seconds, and whether
    XNNPACK ran it.
    """
    runs = json.loads(path.read_bytes())[warmup:]
    kernels, per_run_ps = runs[0]["kernels"], PS_PER_S / len(runs)
    kinds = [title.partition(" (")[0] for title, _, _ in kernels]
    sources, seen, operators, left = _sources(kinds, nodes), Counter[str](), list[OperatorTime](), list[str]()
    for index, ((title, _, is_delegated), kind) in enumerate(zip(kernels, kinds, strict=True)):
        seen[title] += 1
        name = f"{title} #{seen[title]}"
        time_ps = sum(each[1] for run in runs for each in run["kernels"][index : index + 1]) * per_run_ps
        origin = Origin(names=(sources[index],) if index in sources else ())
        operators.append(OperatorTime(name, kind.replace(" ", ""), time_ps, origin=origin))
        if not is_delegated:
            left.append(name)
    notes = (f"XNNPACK did not take {first_few(left, 5)}, for which the runtime's own kernels ran.",) if left else ()
    total_ps = sum(run["seconds"] for run in runs) * per_run_ps
    return OperatorProfile(total_ps, tuple(operators), tuple(left), (*notes, *runs[0].get("notes", ())))
