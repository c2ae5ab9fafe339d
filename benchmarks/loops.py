"""Models that run step by step, against Transformers, PyTorch and a bare loop, and with planted faults.

`python -m benchmarks.loops [text|divergence|speed|memory|faults]...`
"""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import yaml

import goldrun
from benchmarks.bare_loop import open_session, predictions
from benchmarks.figures import figure
from benchmarks.language_limits import BUILDS, SCORES_ONLY, STORE, configs
from benchmarks.processes import GOLDRUN, cost_of, serving
from goldrun.store.layout import Store
from goldrun.store.runs import run_ids
from tests.project import Project, table
from tests.steps.models import FAULTS, with_fault

REPOSITORY, TOKENS, ROUNDS = "HuggingFaceTB/SmolLM2-135M-Instruct", 32, 5


def smollm2(build: str, **generate: object) -> dict[str, Any]:
    own = configs()["smollm2"]
    app = {"kind": "torch", **own["app"], **BUILDS[build]}
    return SCORES_ONLY | {"name": "smollm2", "app": app, "generate": own["generate"] | generate}


def prompts() -> tuple[Any, list[list[int]]]:
    """Returns Transformers' own tokenizer, and the tokens that it makes of the prompts."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    lines = Path(configs()["smollm2"]["generate"]["prompts"]).read_text().splitlines()
    chats = [[{"role": "user", "content": line}] for line in lines]
    return tokenizer, [tokenizer.apply_chat_template(each, add_generation_prompt=True)["input_ids"] for each in chats]


def greedy(rows: list[list[int]]) -> tuple[Any, list[list[int]]]:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    texts = [model.generate(torch.tensor([row]), max_new_tokens=TOKENS, do_sample=False)[0] for row in rows]
    return model, [text[len(row) :].tolist() for text, row in zip(texts, rows, strict=True)]


def text() -> None:
    tokenizer, rows = prompts()
    ours = [row["actual_answer"] for row in table(goldrun.run(smollm2("fp32"), STORE), "samples")]
    same = sum(map(str.__eq__, ours, tokenizer.batch_decode(greedy(rows)[1], skip_special_tokens=True)))
    figure("SmolLM2's texts at fp32 that equal Transformers' greedy ones", f"{same} of {len(rows)}", "All")


def divergence() -> None:
    """PyTorch reads each whole text at once, without a cache. The int4 build is run by the bare loop."""
    import torch

    run, rows, each_kl = goldrun.run(smollm2("int4"), STORE), prompts()[1], []
    with tempfile.TemporaryDirectory() as name:
        command = [GOLDRUN, "export", run.run_id, "--force", "--store", STORE, "--out", name]
        subprocess.run(command, check=True, capture_output=True)
        settings = json.loads(Path(name, "export.json").read_bytes())["load_options"]
        session = open_session(next(Path(name, "build").rglob("*.onnx")), settings)
        model, texts = greedy(rows)
        for row, tokens in zip(rows, texts, strict=True):
            with torch.no_grad():
                right = model(torch.tensor([row + tokens[:-1]])).logits[0, len(row) - 1 :]
            ours = torch.tensor(np.stack(list(itertools.islice(predictions(session, row, tokens), len(tokens)))))
            sides = (each.double().log_softmax(1) for each in (ours, right))
            each_kl += torch.nn.functional.kl_div(*sides, reduction="none", log_target=True).sum(1).tolist()
    (case,) = table(run, "cases")
    apart = case["mean_kl"] / statistics.fmean(each_kl) - 1, case["worst_kl"] / max(each_kl) - 1
    figure("Its mean and worst KL at int4, against PyTorch's `kl_div`", "{:+.4%}; {:+.4%}".format(*apart), "1%")


def speed() -> None:
    """Each of goldrun's runs lies between two bare loops, in processes of their own."""
    config = smollm2("fp32", stop_at_end=False)
    config["profile"] = config["profile"] | {"warmup": 10}
    model = next(goldrun.run(config, STORE).cases[0].build.folder.rglob("*.onnx"))
    command = [sys.executable, "-m", "benchmarks.bare_loop", model, str(TOKENS), json.dumps(prompts()[1])]
    bare, ours = [float(subprocess.check_output(command))], []
    for _ in range(ROUNDS):
        ours.append(table(goldrun.run(config, STORE), "cases")[0]["tokens_per_s"])
        bare.append(float(subprocess.check_output(command)))
        print(f"goldrun {ours[-1]:.1f}, bare {bare[-1]:.1f} tokens/s", flush=True)
    ratio = statistics.median(2 * own / (a + b) for own, (a, b) in zip(ours, itertools.pairwise(bare), strict=True))
    spread = statistics.median(abs(b / a - 1) for a, b in itertools.pairwise(bare))
    measured = f"{ratio - 1:+.1%} at {statistics.median(ours):.0f}; the loop differs from itself by {spread:.1%}"
    figure("Its tokens a second, against a bare ONNX Runtime loop", measured, "5%, or that spread")


def latest_peak_mb() -> float:
    store = Store(STORE)
    return pq.read_table(store.report(run_ids(store)[-1]) / "cases.parquet")["peak_memory_mb"][0].as_py()


def memory() -> None:
    """The goldens are made in each run. A cache of DistilGPT-2 takes 36,864 bytes a token, and a step holds two."""
    own, costs = configs()["distilgpt2"], []
    (prompt := STORE / "one-prompt.txt").write_text("Once upon a time")
    for tokens in (10, 100, 1000):  # The first only builds.
        generate = {"prompts": str(prompt), "tokens": tokens, "stop_at_end": False}
        config = SCORES_ONLY | {"name": "steps", "app": {"kind": "torch", **own["app"]}, "generate": generate}
        (STORE / "steps.yaml").write_text(yaml.safe_dump(config))
        cost = cost_of([GOLDRUN, "run", "steps.yaml", "--store", "."], STORE)
        costs.append((cost.peak_mb, latest_peak_mb()))
    (host, device), (more_host, more_device) = costs[1:]
    measured = f"{device:.0f} and {more_device:.0f} MB on the device; {host:.0f} and {more_host:.0f} MB on the host"
    figure("100 and 1,000 tokens of DistilGPT-2, whose two caches grow by 63 MB", measured, "Flat, the cache apart")


def faults() -> None:
    failed = named = 0
    for name, fault in FAULTS.items():
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder))
            (case,) = project.run(**with_fault(project, fault)).cases
        found = [(each.operator, each.loop_step) for each in case.culprits]
        failed, named = failed + (case.status == "failed"), named + (found == [(fault.operator, fault.step)])
        print(f"{name}: {case.status}, {found} for {fault.operator} at {fault.step}", flush=True)
    figure(f"Of {len(FAULTS)} faults in later steps: failed; operator and step named", f"{failed}; {named}", "All; 90%")


def main() -> None:
    parts = {part.__name__: part for part in (text, divergence, speed, memory, faults)}
    STORE.mkdir(parents=True, exist_ok=True)
    with serving(STORE):
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
