"""Compares two .npy files, for `file_compare` and `compare`. It imports little, so that it starts quickly."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from goldrun.msaccucmp.algorithms import Algorithms
from goldrun.msaccucmp.conventions import Code, Refusal, account, existing, new_result_file, output_folder, say
from goldrun.msaccucmp.notes import notes_about
from goldrun.tensors.npy import if_untyped, open_npy
from goldrun.tensors.operand import Operand

if TYPE_CHECKING:
    from goldrun.msaccucmp.check import Judge


def _open(given: str, flag: str, dtype: str | None) -> tuple[Path, Operand]:
    path = existing(given, flag)
    if path.is_dir():
        raise Refusal(f"{flag} {path}: is a folder. Give two .npy files, or two folders to `compare`.", Code.BAD_PATH)
    if path.suffix.lower() != ".npy":
        raise Refusal(f"{flag} {path}: is not a .npy file. `goldrun convert` makes one of a dump.", Code.NOT_NPY)
    return path, Operand(open_npy(path, if_untyped(path, dtype)))


def say_in_columns(cells: dict[str, str]) -> None:
    widths = [max(len(name), len(cell)) for name, cell in cells.items()][:-1]
    for words in (cells.keys(), cells.values()):
        say("".join(f"{word:{width}} " for word, width in zip(words, (*widths, 1), strict=True)))


def compare_two_files(
    mine: str, golden: str, algorithms: Algorithms, *, dtype: str | None, judge: "Judge | None", out: str | None = None
) -> Code:
    """Prints the figures and, with `out`, writes them there."""
    (my_path, actual), (golden_path, expected) = _open(mine, "-m", dtype), _open(golden, "-g", dtype)
    say(f"Comparing {my_path}")
    say(f"with the golden {golden_path}")
    if actual.shape != expected.shape:
        raise Refusal(f"The shapes differ: {actual.shape} against the golden's {expected.shape}.", Code.SHAPES_DIFFER)
    algorithms = replace(algorithms, needs_divergence=bool(judge and judge.needs_divergence))
    figures = algorithms.apply(actual, expected, (my_path, golden_path))
    say_in_columns(figures.cells)
    account["metrics"] = figures.metrics
    if notes := [*notes_about(figures.metrics, boolean=actual.dtype == expected.dtype == bool), *figures.remarks]:
        say(str(notes))
    if out is not None:
        result = new_result_file(output_folder(out), "file_result", ".txt")
        result.write_text("".join(f"{name}: {cell}\n" for name, cell in figures.cells.items()))
        account["written"] = result
        say(f"Wrote {result}")
    if judge is None:
        return Code.FINISHED
    precision = judge.precision((actual.dtype.name, expected.dtype.name))
    breaches = judge.breaches(my_path.stem, figures, expected.dtype.name, precision)
    breaches += [] if figures.metrics.element_count else ["nothing was compared"]
    breaches += judge.unmatched([my_path.stem])
    say(
        f"The check failed at {precision}: {'; '.join(breaches)}." if breaches else f"The check passed at {precision}.",
        "ERROR" if breaches else "INFO",
    )
    return Code.CHECK_FAILED if breaches else Code.FINISHED
