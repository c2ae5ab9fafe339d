"""Defines `goldrun file_compare`, `convert` and `compare`, which take the flags of Huawei's msaccucmp."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goldrun.cli.options import json_option
from goldrun.cli.vendor import (
    VendorCommand,
    check_options,
    chosen_tensor,
    numbers,
    refuse_if,
    side_options,
    tensor_options,
)
from goldrun.msaccucmp.conventions import Code, existing, output_folder, say

if TYPE_CHECKING:
    from goldrun.msaccucmp.check import Judge

_out_option = click.option("-out", "--output", metavar="DIR", help="Where results go.  [default: the current folder]")
_scripts_option = click.option(
    "-c", "--custom_script_path", "scripts", metavar="DIR", help="Holds your format_convert/ and algorithm/ scripts."
)


def _judge(check: bool, precision: str | None, gates: tuple[str, ...]) -> "Judge | None":
    refuse_if(not check and (precision or gates), "--precision and --gate need --check.")
    if not check:
        return None
    from goldrun.msaccucmp.check import Judge

    return Judge.of(gates, precision)


def _scripts(folder: str | None) -> Path | None:
    if folder is None:
        return None
    path = existing(folder, "-c").absolute()
    found = [*path.glob("format_convert/convert_*_to_*.py"), *path.glob("algorithm/alg_*.py")]
    refuse_if(not found, f"-c {folder}: has no format_convert/convert_<A>_to_<B>.py and no algorithm/alg_<Name>.py.")
    return path


@click.command("file_compare", cls=VendorCommand)
@side_options
@click.option("-out", "--output", required=True, metavar="DIR", help="Where the result goes.")
@check_options
@json_option
def file_compare(mine: str, golden: str, output: str, dtype: str | None, **checks: Any) -> Code:
    """Compare two .npy files by eight metrics.

    \b
    Example: goldrun file_compare -m y.npy -g golden.npy -out results
    """
    from goldrun.msaccucmp.algorithms import ONE_PASS, Algorithms
    from goldrun.msaccucmp.two_files import compare_two_files

    return compare_two_files(mine, golden, Algorithms(ONE_PASS), dtype=dtype, judge=_judge(**checks), out=output)


@click.command(cls=VendorCommand)
@click.option("-d", "--dump_file", required=True, metavar="PATH", help="A dump, several with commas, or a folder.")
@_out_option
@click.option("-f", "--format", "target", metavar="LAYOUT", help="Such as NCHW, or `original` for each tensor's own.")
@click.option("-s", "--shape", metavar="N,C,H,W", help="The logical shape in that layout, if the dump lacks it.")
@tensor_options
@click.option("-t", "--type", "kind", default="npy", metavar="npy|bin|msnpy", help="What to write.  [default: npy]")
@_scripts_option
@json_option
def convert(
    dump_file: str,
    output: str | None,
    target: str | None,
    shape: str | None,
    kind: str,
    scripts: str | None,
    **only: Any,
) -> Code:
    """Turn Ascend dump files into .npy or .bin files.

    \b
    Example: goldrun convert -d dumps/ -out arrays -f original
    """
    from goldrun.msaccucmp.convert import Conversion, convert_files, find_jobs

    if kind.lower() not in ("npy", "bin", "msnpy"):
        raise click.UsageError(f"goldrun does not support -t {kind}. Use npy, bin or msnpy.")
    sizes, tensor = numbers(shape, "-s") if shape is not None else None, chosen_tensor(**only)
    refuse_if(sizes and min(sizes) < 1, f"-s {shape}: every size must be positive.")
    refuse_if(not target and (sizes or tensor or scripts), "-s, -i, -o and -c need -f.")
    folder = _scripts(scripts)
    if target and not (folder and any(folder.glob(f"format_convert/convert_*_to_{target}.py"))):
        target = target.upper()
    jobs = find_jobs(dump_file, out := output_folder(output))
    refuse_if(len(jobs) > 1 and (sizes or tensor), "-s, -i and -o are for a single dump file.")
    return convert_files(
        jobs,
        Conversion(target, sizes, tensor, kind.lower(), folder),
        out,
        lists_failures=jobs[0].path != Path(dump_file) or len(jobs) > 1,
    )


def _selection(span: str | None, select: str | None) -> Collection[int] | None:
    refuse_if(span is not None and select is not None, "-r and -s exclude each other.")
    if span is None:
        return None if select is None else set(numbers(select, "-s"))
    start, end, step = (*numbers(span, "-r"), 0, 0)[:3]
    valid = len(numbers(span, "-r")) == 3 and start >= 1 and step >= 1 and (end >= start or end == -1)
    refuse_if(not valid, f"-r {span}: write start,end,step, with start and step from 1, and -1 for the last.")
    return range(start, 1 << 62 if end == -1 else end + 1, step)


@click.command(cls=VendorCommand)
@side_options
@click.option("-f", "--fusion_rule_file", "graph", metavar="PATH", help="The graph JSON, or a folder for batch mode.")
@click.option("-q", "--quant_fusion_rule_file", "quantisation", metavar="FILE", help="The quantisation JSON.")
@click.option("-cf", "--close_fusion_rule_file", "unfused", metavar="FILE", help="The graph JSON of -g's dumps.")
@_out_option
@click.option("-alg", "--algorithm", default="all", metavar="LIST", help="Metrics by name or number.  [default: all]")
@click.option("-a", "--algorithm_options", metavar="Name:k=v,...", help="For your own algorithms.")
@_scripts_option
@click.option("-map", "--mapping", is_flag=True, help="Write only which file pairs with which.")
@click.option("-overflow_detection", "overflow", is_flag=True, help="Add the OverFlow column.")
@click.option("-advisor", is_flag=True, help="Name the first row that explains the error.")
@click.option("-r", "--range", "span", metavar="START,END,STEP", help="Only these graph ids.")
@click.option("-s", "--select", metavar="ID,...", help="The same, as a list.")
@click.option("-max", "--max_cmp_size", default=0, metavar="N", help="Only each tensor's first N elements.")
@click.option("-op", "--op_name", metavar="NAME", help="Report on one operator, element by element.")
@tensor_options
@click.option("-n", "--topn", type=int, metavar="N", help="With -op: the worst N elements.  [default: 20]")
@click.option("-ml", "--max_line", type=int, metavar="N", help="With -op: rows in each file.  [default: 1000000]")
@click.option("--ignore_single_op_result", "brief", is_flag=True, help="With -op: leave out the full list.")
@check_options
@json_option
def compare(**given: Any) -> Code:
    """Compare a folder of dumps or .npy files with its goldens.

    \b
    Example: goldrun compare -m dumps/ -g goldens/ -f model.json -out results --check
    """
    from goldrun.msaccucmp.algorithms import choose_algorithms

    def any_of(*names: str) -> bool:
        return any(given[name] is not None and given[name] is not False for name in names)

    mine, golden, scripts = existing(given["mine"], "-m"), existing(given["golden"], "-g"), _scripts(given["scripts"])
    limit, top, lines = given["max_cmp_size"], given["topn"], given["max_line"]
    tensor = chosen_tensor(given["input_tensor"], given["output_tensor"])
    selects = _selection(given["span"], given["select"])
    refuse_if(".h5" in (mine.suffix, golden.suffix), "goldrun does not support .h5 files: it has no PyTorch mode.")
    refuse_if(given["op_name"] == "", "-op needs an operator's name.")
    refuse_if(limit < 0, "-max cannot be negative.")
    refuse_if(top is not None and not 1 <= top <= 10_000, "-n must be from 1 to 10000.")
    refuse_if(lines is not None and not 10_000 <= lines <= 1_000_000, "-ml must be from 10000 to 1000000.")
    refuse_if(
        not given["op_name"] and (tensor or any_of("topn", "max_line", "brief")),
        "-i, -o, -n, -ml and --ignore_single_op_result need -op.",
    )
    refuse_if(selects and not given["graph"], "-r and -s need -f.")
    refuse_if(given["op_name"] and (selects or given["mapping"]), "-op excludes -r, -s and -map.")
    refuse_if(given["op_name"] and given["graph"] and Path(given["graph"]).is_dir(), "-op does not work in batch mode.")
    refuse_if(
        given["mapping"] and any_of("check", "advisor"), "-map compares nothing, so it excludes --check and -advisor."
    )
    refuse_if(given["check"] and limit, "--check needs whole tensors, so it excludes -max.")
    algorithms = replace(
        choose_algorithms(given["algorithm"], given["algorithm_options"], scripts), limit=limit or None
    )
    judge = _judge(given["check"], given["precision"], given["gates"])

    if all(path.suffix.lower() == ".npy" and path.is_file() for path in (mine, golden)):
        from goldrun.msaccucmp.two_files import compare_two_files

        for_folders = any_of("graph", "quantisation", "unfused", "mapping", "overflow", "advisor", "op_name")
        refuse_if(for_folders, "-f, -q, -cf, -map, -overflow_detection, -advisor and -op are for folders.")
        if given["output"]:
            say("-out is not used: for two files, `compare` only prints. `file_compare` saves.", "WARNING")
        return compare_two_files(str(mine), str(golden), algorithms, dtype=given["dtype"], judge=judge)

    from goldrun.msaccucmp.check import Judge
    from goldrun.msaccucmp.compare import Request, compare_folders
    from goldrun.msaccucmp.elementwise import ElementReport

    flags = {"graph": "-f", "quantisation": "-q", "unfused": "-cf"}
    graphs = {name: None if given[name] is None else existing(given[name], flag) for name, flag in flags.items()}
    return compare_folders(
        Request(
            mine,
            golden,
            given["output"],
            **graphs,
            algorithms=algorithms,
            scripts=scripts,
            dtype=given["dtype"],
            judge=judge or Judge.of((), None),
            checks=given["check"],
            maps=given["mapping"],
            advises=given["advisor"],
            detects_overflow=any_of("overflow", "advisor"),
            selects=selects,
            tensor=(given["op_name"], *(tensor or ("output", 0))) if given["op_name"] else None,
            report=ElementReport(top or 20, None if given["brief"] else lines or 1_000_000),
        )
    )
