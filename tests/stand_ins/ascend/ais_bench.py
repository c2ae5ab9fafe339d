import argparse
import ctypes
import json
import re
from pathlib import Path

import numpy as np

from tests.stand_ins.ascend import chip, fail, mode


def path(text):
    if re.search(r"[^\w/.,-]", text):
        raise argparse.ArgumentTypeError(f"path:{text} is illegal. Please check.")
    return text


def check_acl_file(file, model):
    if file.stat().st_size > 8192:
        fail(f"error: argument --acl_json_path: acl json path:{file} is illegal. Please check.", 2)
    if dump := json.loads(file.read_text()).get("dump"):
        if dump["dump_list"][0]["model_name"] != model.stem:
            fail("ValueError: dump failed, 'model_name' is not set or set incorrectly.")
        if Path(dump["dump_path"]).stat().st_mode & 0o027:
            fail(f"ValueError: dump path in acl json file:{dump['dump_path']} is illegal. Please check.")


def main():
    ctypes.CDLL("libascendcl.so")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("model", "input", "output", "output_dirname", "acl_json_path"):
        parser.add_argument(f"--{name}", type=path, required=name == "model")
    for name, default in (("loop", 1), ("warmup_count", 1), ("device", 0), ("batchsize", None)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--outfmt", choices=["BIN", "NPY"], default="BIN")
    args = parser.parse_args()
    model, given = chip.load(args.model), list(map(Path, args.input.split(",")))
    if len(given) != len(model["inputs"]):
        fail("[ERROR] Invalid args. args input num not equal to model inputs num")
    read = [Path(args.model), *given, *(file for each in given if each.is_dir() for file in each.iterdir())]
    for each in (*read, *map(Path, filter(None, [args.acl_json_path]))):
        if each.stat().st_mode & 0o022:
            fail(f"[ERROR] The file {each} is group writable, or is others writable")
    if Path(args.output).stat().st_mode & 0o027:
        fail(f"[ERROR] The permission of {args.output} should not be over 0o750")
    if args.acl_json_path:
        check_acl_file(Path(args.acl_json_path), Path(args.model))
    if args.batchsize is None and not next(iter(model["inputs"].values())):
        fail("in get_batchsize\nIndexError: list index out of range")
    samples = list(zip(*(sorted(each.iterdir()) if each.is_dir() else [each] for each in given), strict=True))
    (folder := Path(args.output, args.output_dirname)).mkdir(parents=True, exist_ok=True)
    times = []
    for files in [samples[0]] * args.warmup_count + samples:
        for _ in range(args.loop):
            outputs, ms = chip.execute(model, list(map(np.load, files)), args.acl_json_path, args.device, len(times))
            times.append(ms)
        for index, output in enumerate([] if mode("no-outputs") else outputs):
            if not output.ndim:
                fail(f"[ERROR] error i:{index} ndata.shape:() len:0 <= output_batchsize_axis:0  is invalid")
            stem = folder / f"{files[0].stem}_{index}"
            np.save(stem, output) if args.outfmt == "NPY" else output.tofile(f"{stem}.bin")
    times = times[args.warmup_count * args.loop :]
    Path(f"{folder}_summary.json").write_text(json.dumps({"npu_compute_time_list": times}))
    print(f"[INFO] NPU_compute_time (ms): min = {min(times)}, max = {max(times)}")
