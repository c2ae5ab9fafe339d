"""Defines `goldrun import-profile`, which reads a profile that was recorded elsewhere."""

import math
from pathlib import Path

import click

from goldrun.cli.options import json_option
from goldrun.cli.output import print_json

_RATE = click.FloatRange(0, 1e12, min_open=True)


@click.command("import-profile")
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--out", metavar="DIR", required=True, type=click.Path(path_type=Path), help="Where the results go.")
@click.option("--peak-gflops", metavar="N", type=_RATE, help="The device's peak, in 10^9 operations a second.")
@click.option("--peak-bandwidth-gb-s", metavar="N", type=_RATE, help="Its memory's peak, in 10^9 bytes a second.")
@click.option("--warmup", metavar="N", type=click.IntRange(0), default=0, help="Leave out the first steps or runs.")
@click.option("--top", metavar="N", type=click.IntRange(1), default=10, help="Rows to print.  [default: 10]")
@json_option
def import_profile(
    path: Path,
    out: Path,
    peak_gflops: float | None,
    peak_bandwidth_gb_s: float | None,
    warmup: int,
    top: int,
    as_json: bool,
) -> None:
    """Turn a profile recorded elsewhere into DIR/ops.parquet, and print its top operators.

    PATH is an Ascend PROF_* folder or one of its CSV files or timelines, a trace of ONNX Runtime's profiler, or
    op_profile JSON.

    \b
    Example: goldrun import-profile PROF_000001_20260511 --out profile --peak-gflops 280000
    """
    from goldrun.cli.profiles import import_as_json, print_import
    from goldrun.profiles import files
    from goldrun.schemas.profiles import Peaks

    if any(map(math.isnan, filter(None, (peak_gflops, peak_bandwidth_gb_s)))):
        raise click.UsageError("A peak must be a number.")
    peaks = Peaks(peak_gflops and peak_gflops * 1e9, peak_bandwidth_gb_s and peak_bandwidth_gb_s * 1e9)
    tree, written = files.import_profile(path, out, peaks, warmup)
    if as_json:
        print_json(import_as_json(tree, written, top))
    else:
        print_import(tree, written, top)
