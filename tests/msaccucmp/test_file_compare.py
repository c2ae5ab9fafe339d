"""Two files. Tests named for a fault follow the numbers in docs/replace-msaccucmp.md."""

import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tests.project import MSACCUCMP

INF, NAN = np.inf, np.nan


@pytest.mark.skipif(not MSACCUCMP, reason="`make test` installs msaccucmp")
@pytest.mark.parametrize("seed", range(16))
def test_the_real_tool_agrees(two, tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = random.integers(2, 14, random.integers(1, 5))
    types = random.choice(["float32", "float32", "float16", "float64", "int8", "int32"], 2)
    golden = np.clip(random.standard_normal(shape) * 30, -100, 100) * (random.random(shape) > 0.2 * (seed % 2))
    sides = (golden + random.standard_normal(shape) * 10.0 ** -(seed % 4)).astype(np.float32), golden.astype(np.float32)
    sides = [side.astype(dtype) for side, dtype in zip(sides, types, strict=True)]
    for name, side in zip("mg", sides, strict=True):
        np.save(tmp_path / f"{name}.npy", side)
    flags = ["-m", "m.npy", "-g", "g.npy"]
    subprocess.run(
        [*MSACCUCMP, "file_compare", *flags, "-out", "theirs"], cwd=tmp_path, check=True, capture_output=True
    )
    (result,) = (tmp_path / "theirs").iterdir()
    theirs, ours = dict(line.split(": ") for line in result.read_text().splitlines()), two(*sides)
    assert re.sub(r"\d", "0", ours.file("*").name) == re.sub(r"\d", "0", result.name)
    assert list(ours.metrics) == list(theirs)
    for name, cell in theirs.items():
        slack = 1.2e-7 * golden.size if name.startswith("Acc") else 0
        assert float(ours.metrics[name]) == pytest.approx(float(cell), rel=1e-5, abs=1.01e-6 + slack), name


def test_fault_2_an_all_zero_golden(two):
    outcome = two([1.0, 2, 3], [0.0, 0, 0])
    assert [outcome.metrics[name] for name in outcome.metrics if "Relative" in name] == ["inf"] * 4
    assert (outcome.code, outcome.metrics["CosineSimilarity"]) == (0, "NaN")


def test_fault_3_errors_at_zero_goldens_are_told_beside_the_vendors_figures(two):
    outcome = two([5, 1.1, 7, 2], [0.0, 1, 0, 2])
    assert (outcome.metrics["MaxRelativeError"], outcome.metrics["MeanRelativeError"]) == ("0.100000", "0.025000")
    assert re.search("skip 2 of 4 .* largest error there is 7. .* mean relative error is 0.05", outcome.log)


@pytest.mark.parametrize(
    ("mine", "golden", "expected"),
    [
        pytest.param(-5.0, 5.0, {"CosineSimilarity": "-1.000000"}, id="fault_4"),
        pytest.param([1.0, 2, 3], [1, NAN, 3], {"MaxRelativeError": "nan", "MeanRelativeError": "nan"}, id="fault_5"),
        pytest.param([16777217], [16777216], {"MaxAbsoluteError": "1.000000"}, id="fault_7"),
        pytest.param([1 + 5j, 2], [1 - 5j, 2], {"MaxAbsoluteError": "10.000000"}, id="fault_8"),
        pytest.param(
            np.float32([1e20, 2e20, 3e20]),
            np.float32([1e20, 2e20, 3.1e20]),
            {"CosineSimilarity": "0.999878", "RelativeEuclideanDistance": "0.026162"},
            id="fault_13",
        ),
        pytest.param(
            [True, False, True, False], [True, True, False, False], {"MeanAbsoluteError": "0.500000"}, id="fault_17"
        ),
    ],
)
def test_the_right_figure_and_a_failed_check(two, mine, golden, expected):
    outcome = two(mine, golden, "--check")
    assert {name: outcome.metrics[name] for name in expected} == expected
    assert outcome.code == 1


@pytest.mark.parametrize("x", [np.float32([0, -INF, 2]), np.float64([1e300, 2e300])])
def test_fault_14_identical_tensors_are_equal(two, x):
    outcome = two(x, x, "--check")
    assert (outcome.code, list(outcome.metrics.values())) == (0, ["1.000000"] + ["0.000000"] * 7)


@pytest.mark.parametrize(
    ("mine", "golden", "note"),
    [
        pytest.param([1e-7], [4e-8], "Too small for six decimals: MaxAbsoluteError 6e-08", id="fault_15"),
        pytest.param(
            [1e-3, 1, 1, 1],
            [1e-10, 1, 1, 1],
            "golden near zero. Against the golden's typical size, 0.866, no error exceeds 0.00115",
            id="fault_16",
        ),
        pytest.param([True, False, True, False], [True, True, False, False], "2 of 4 elements differ", id="fault_17"),
    ],
)
def test_what_the_figures_hide_is_noted(two, mine, golden, note):
    assert note in two(mine, golden).log


@pytest.mark.parametrize("seed", range(5))
def test_fault_19_the_divergence_is_never_negative(two, seed):
    golden = np.random.default_rng(seed).standard_normal(300, np.float32)
    assert "] 0.000000 \n" in two(golden.astype(np.float16), golden, "-alg", "4", name="compare").log


def test_two_runs_in_one_second_keep_both_results_and_import_little(project):
    project.save("a.npy", [1.0])
    code = """
import contextlib, sys
from goldrun.cli import main
for _ in range(3):
    with contextlib.suppress(SystemExit):
        main("file_compare -m a.npy -g a.npy -out o".split())
print(*{name.partition(".")[0] for name in sys.modules})
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=project.folder, capture_output=True, text=True)
    assert len(list((project.folder / "o").iterdir())) == 3
    assert set(done.stdout.split()) & {"numpy", "prefect", "pydantic", "pyarrow", "onnx", "rich", "google"} == {"numpy"}


def test_bfloat16_is_refused_until_declared(two):
    sides = np.float32([1, 3]).astype(ml_dtypes.bfloat16), np.float32([1, 3.01])
    refused, declared = two(*sides), two(*sides, "--dtype", "bfloat16", "--check")
    assert (refused.code, "--dtype bfloat16" in refused.log) == (21, True)
    assert (declared.code, declared.metrics["MaxAbsoluteError"]) == (0, "0.010000")


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", 0),
        ("--check", 1),
        ("--check --precision float16", 0),
        ("--check --gate relative_euclidean_distance=1e-2", 0),
        ("--check --gate preset=huawei", 0),
        ("--check --gate preset=huawei --gate max_absolute_error=1e-4", 1),
        ("--check --precision fp16 --gate tensors.typo.max_absolute_error=1", 1),
        ("--check --gate top1=1", 6),
        ("--check --gate cosine_similarity=high", 6),
        ("--check --precision fp4", 6),
        ("--precision fp16", 6),
    ],
)
def test_the_check_and_its_gates(two, flags, code):
    assert two([1.0, 2.001, 3], [1.0, 2, 3], *flags.split()).code == code


@pytest.mark.parametrize(
    ("mine", "code"), [("absent.npy", 3), ("a.bin", 24), ("junk.npy", 11), ("text.npy", 21), ("flat.npy", 23)]
)
def test_the_vendors_error_codes(project, command, mine, code):
    (
        project.write("a.bin", "x"),
        project.write("junk.npy", "x"),
        project.save("text.npy", ["x"]),
        project.save("flat.npy", [1, 2]),
    )
    outcome = command("file_compare", "-m", mine, "-g", project.save("golden.npy", [[1, 2]]))
    assert (outcome.code, outcome.out.exists(), "[ERROR]" in outcome.log) == (code, False, True)
