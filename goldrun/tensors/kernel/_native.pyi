from typing import Any

HAS_AVX2: bool

def add_block(
    totals: Any,
    actual: Any,
    actual_format: tuple[int, float, float],
    golden: Any,
    golden_format: tuple[int, float, float],
    smallest_normal: float,
    first_index: int,
    use_avx2: bool,
    /,
) -> None: ...
