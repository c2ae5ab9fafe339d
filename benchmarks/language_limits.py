"""The scores of sound and of garbled builds of pretrained decoders, from which the default limits are set.

`python -m benchmarks.language_limits [MODEL...]`
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import goldrun
from benchmarks.pretrained import DOWNLOADS, ROOT, SENTENCES
from goldrun.flows.server.connection import prefect_server
from tests.project import table

STORE = DOWNLOADS / "loop-runs"
#: The profiles and the replayed steps have no bearing on the scores.
SCORES_ONLY = {"profile": {"warmup": 0, "runs": 1, "operator_runs": 0, "dump_samples": 0, "calibrate": False}}
BUILDS = {
    "fp32": {"precision": "fp32"},
    "fp16": {"precision": "fp16"},
    "bf16": {"precision": "bf16"},
    "int8 weights": {"precision": "int8", "recipe": "weights"},
    "int8 dynamic": {"precision": "int8", "recipe": "dynamic"},
    "int8 static": {"precision": "int8", "recipe": "static"},
    "int4": {"precision": "int4", "recipe": "weights"},
}


def configs() -> dict[str, dict[str, Any]]:
    def writing(name: str, repository: str, prompts: list[str]) -> dict[str, Any]:
        (file := STORE / f"{name}.txt").write_text("\n".join(prompts))
        return {"app": {"model": f"hf://{repository}"}, "generate": {"prompts": str(file)}}

    STORE.mkdir(parents=True, exist_ok=True)
    speech = {"export": ["espeak-ng", "-s", "150", "-f", str(ROOT / "configs/speech/speech.txt"), "-w", "{output}"]}
    return {
        "smollm2": {
            "app": {"model": "hf://HuggingFaceTB/SmolLM2-135M-Instruct", "keep_float": "*norm"},
            "generate": {"prompts": str(ROOT / "configs/smollm2/prompts.txt"), "chat": True},
        },
        "distilgpt2": writing("distilgpt2", "distilbert/distilgpt2", [" ".join(x.split()[:4]) for x in SENTENCES[:4]]),
        "whisper": {
            "app": {"model": "hf://openai/whisper-tiny"},
            "inputs": {"input_features": {"audio": speech}},
            "generate": {"tokens": 128},
        },
        "t5": writing("t5", "google-t5/t5-small", [f"translate English to German: {x}" for x in SENTENCES[:8]]),
    }


def describe(name: str, config: dict[str, Any], build: str) -> None:
    app = {"kind": "torch", **config["app"], **BUILDS[build]}
    run = goldrun.run(config | SCORES_ONLY | {"name": name, "app": app}, STORE)
    (row,) = table(run, "cases")
    if row["mean_kl"] is None:
        print(f"| {name} | {build} | {row['reason']} |", flush=True)
        return
    scores = f"{row['mean_kl']:.2g} | {row['worst_kl']:.2g} | {row['token_agreement']:.1%}"
    print(f"| {name} | {build} | {scores} | {row['status']} | {table(run, 'samples')[0]['actual_answer']!r:.90} |")
    sys.stdout.flush()


def main() -> None:
    known = configs()
    with tempfile.NamedTemporaryFile() as log, prefect_server(Path(log.name), None, show_logs=False):
        print("| Model | Build | Mean KL | Worst KL | Same token | Status | Its first text |")
        for name in sys.argv[1:] or known:
            for build in BUILDS:
                describe(name, known[name], build)


if __name__ == "__main__":
    main()
