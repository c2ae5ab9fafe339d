"""Says in one line which tests were skipped, and how to get them."""

import re
from collections import Counter

#: A reason belongs to the first of these that it matches.
_KINDS = {
    "slow ones (make test SLOW=1)": "it is slow",
    "long ones (make faults)": "make faults",
    "for hardware": "needs (a phone|an Ascend chip|nvcc)",
    "for toolchains (make toolchains)": "could not import|make toolchains|Python 3.12",
    "for recorded files (GOLDRUN_SAMPLES)": "GOLDRUN_SAMPLES",
    "for system packages (.ci/run)": "needs (?!namespaces)",
    "for other reasons (make test ARGS=-rs)": "",
}


def skips_in_one_line(reasons):
    counts = Counter(next(kind for kind, pattern in _KINDS.items() if re.search(pattern, x)) for x in reasons)
    return f"Skipped: {', '.join(f'{counts[kind]} {kind}' for kind in _KINDS if counts[kind])}."
