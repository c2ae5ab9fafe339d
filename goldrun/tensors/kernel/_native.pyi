from typing import Any

BEST_INSTRUCTIONS: int

def add_block(
    totals: Any,
    actual: Any,
    actual_format: tuple[int, float, float],
    golden: Any,
    golden_format: tuple[int, float, float],
    smallest_normal: float,
    first_index: int,
    instructions: int,
    /,
) -> None: ...
