"""Plants faults in real models and counts how many are named: `python -m benchmarks.diagnosis [SEED] [MODEL...]`."""

import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from benchmarks.bench import MODELS, Bench
from benchmarks.faults import Fault, enlarge, plant
from benchmarks.figures import figure
from goldrun.diagnosis.sample import Finding
from goldrun.store.layout import Store
from goldrun.tensors.metrics import measure

#: For each precision: its runtime, and the smallest error that a fault's size is a multiple of.
BUILDS = {
    "fp32": ("onnxruntime", 1e-5),
    "fp16": ("onnxruntime", 2e-4),
    "bf16": ("openvino", 1.6e-3),
    "int8": ("onnxruntime", 2e-4),
}
EVERYWHERE = ("scale", "offset", "layout", "channel", "tail", "saturation")
EXTRA = {
    "fp32": ("nan", "precision", "precision"),
    "fp16": ("nan", "scale"),
    "bf16": ("nan", "channel"),
    "int8": ("scale", "offset"),
}

Scores = dict[str, Counter[str]]


def sites(
    bench: Bench, built: onnx.ModelProto, clean: dict[str, Finding], sample: int
) -> Iterator[tuple[onnx.NodeProto, str, str]]:
    """Each operator with a lively float result: its node, that result's golden, and the dump that shows it."""
    network, goldens = bench.network, bench.goldens(sample)
    shown = {
        network.operator(index).name: name for name, each in clean.items() for index in network.working(each.piece)
    }
    for node in built.graph.node:
        result = node.output[0].removesuffix("__exact").removesuffix("_QuantizeLinear_Input")
        if node.name in shown and result in goldens and result not in network.fixed | network.shape_tensors:
            values = goldens[result].whole()
            if values.dtype.kind == "f" and values.size >= 8 and 0 < np.ptp(values) < 1e4:
                yield node, result, shown[node.name]


def told(finding: Finding) -> str:
    return f"{finding.operator}, {finding.local_error} against {finding.allowance}: {finding.evidence}"


def score(
    bench: Bench,
    sample: int,
    model: onnx.ModelProto | None,
    faults: list[Fault],
    clean: dict[str, Finding],
    scores: Scores,
) -> None:
    dumps, goldens, group = bench.dumps(sample, model), bench.goldens(sample), bench.build.precision
    findings = bench.diagnose(sample, dumps)
    named = {each.operator.name: each for each in findings.values() if each.culprit and each.operator}
    metrics = {
        name: measure(dumps[name], goldens[name]) for name in findings if dumps[name].shape == goldens[name].shape
    }
    rules = {
        "first cosine under 0.99": next(
            (name for name, each in metrics.items() if not each.cosine_similarity >= 0.99), None
        ),
        "largest accumulated error": max(
            metrics, key=lambda name: np.nan_to_num(metrics[name].relative_euclidean_distance, nan=np.inf)
        ),
    }
    for fault in faults:
        error, usual = (
            findings[fault.tensor].local_error,
            clean[fault.tensor].local_error if fault.tensor in clean else 0,
        )
        if error is not None and not error > 3 * (usual or 0):
            scores[group]["too small to count"] += 1
            continue
        found = named.get(fault.operator)
        hits = {"faults": True, "operator": bool(found), "kind": bool(found and found.diagnosis == fault.kind)}
        hits |= {rule: tensor == fault.tensor for rule, tensor in rules.items()}
        for key in (group, fault.kind):
            scores[key].update(name for name, hit in hits.items() if hit)
        if not hits["kind"]:
            print(f"  missed at {group}: {fault}; found {told(findings[fault.tensor])}")
    for each in named.values():
        if each.piece.tensor not in {fault.tensor for fault in faults}:
            scores[group]["others blamed"] += 1
            print(f"  also blamed at {group}: {told(each)}; planted {faults}")


def run_build(name: str, precision: str, random: np.random.Generator, scores: Scores) -> None:
    config, settings = MODELS[name]
    settings = {**settings, "app.precision": precision, "app.runtime": BUILDS[precision][0]}
    bench = Bench(config, **settings)
    sample, built = int(random.integers(bench.inputs.samples)), onnx.load(bench.built)
    clean = bench.diagnose(sample, bench.dumps(sample))
    if bench.precision != precision:
        print(f"  {name} at {precision} is left out: this processor computes it in {bench.precision}")
        return
    places = list(sites(bench, built, clean, sample))
    kinds = [str(kind) for kind in random.permutation([*EVERYWHERE, *EXTRA[precision]] * (2 if name == "demo" else 1))]
    while kinds:
        # NaN goes alone, as it hides whatever follows it.
        chosen = [
            kinds.pop() for _ in range(2 if len(kinds) > 1 and "nan" not in kinds[-2:] and random.random() < 0.6 else 1)
        ]
        model, faults = onnx.ModelProto.FromString(built.SerializeToString()), []
        for kind in chosen:
            free = [place for place in places if place[2] not in {fault.tensor for fault in faults}]
            free = [place for place in free if kind != "precision" or place[0].op_type in ("Conv", "MatMul", "Gemm")]
            node, result, tensor = free[random.integers(len(free))]
            base = max(clean[tensor].local_error or 0, BUILDS[precision][1])
            size = float(np.exp(random.uniform(np.log(3 * base), np.log(min(300 * base, 0.6)))))
            faults.append(Fault(kind, node.name, tensor))
            plant(model, faults[-1], bench.goldens(sample)[result].whole(), size, random)
        score(bench, sample, model, faults, clean, scores)
    for _ in range(2 if precision == "fp16" else 0):
        node, result, _ = places[random.integers(len(places))]
        fault = enlarge(
            model := onnx.load(bench.reference.path), node.name, bench.goldens(sample)[result].whole(), random
        )
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, "enlarged.onnx"))
            changed = {**settings, "app.model": path, "golden.model": path}
            score(Bench(config, Store(Path(folder)), **changed), sample, None, [fault], {}, scores)


def main() -> None:
    random, scores = (
        np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 2028),
        defaultdict[str, Counter[str]](Counter),
    )
    for name in sys.argv[2:] or MODELS:
        for precision in BUILDS:
            run_build(name, precision, random, scores)
    scores["all floats"] = sum((scores[precision] for precision in ("fp32", "fp16", "bf16")), Counter[str]())
    scores["all"] = scores["all floats"] + scores["int8"]
    columns = ("operator", "kind", "first cosine under 0.99", "largest accumulated error")
    print(f"{'':12}faults  {'  '.join(columns)}  others blamed  too small to count")
    for key in sorted(scores, key=lambda key: (key.startswith("all"), key in BUILDS, key)):
        row = scores[key]
        shares = "  ".join(f"{row[column] / (row['faults'] or 1):{len(column)}.0%}" for column in columns)
        print(f"{key:12}{row['faults']:6}  {shares}  {row['others blamed']:13}  {row['too small to count']:18}")

    def shares_of(key: str, *wanted: str) -> str:
        return "; ".join(f"{scores[key][column] / scores[key]['faults']:.0%}" for column in wanted)

    count, at_int8 = scores["all"]["faults"], scores["int8"]["faults"]
    figure(f"Operator and kind named, of {count} planted faults", shares_of("all", *columns[:2]), "95%; 85%")
    figure(f"Of the {at_int8} at int8", shares_of("int8", *columns[:2]), "80% for the operator")
    figure("Operator found by the first cosine under 0.99; by the largest error", shares_of("all", *columns[2:]))


if __name__ == "__main__":
    main()
