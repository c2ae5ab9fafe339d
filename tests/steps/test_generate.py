"""`generate` on a small ONNX decoder, against the same model in NumPy."""

import json

import numpy as np
import onnx
import pytest
from scipy.special import log_softmax, rel_entr, softmax

import goldrun
from goldrun.runtimes.context import open_context
from goldrun.schemas.looping import LOGITS, TOKENS
from goldrun.tensors.manifest import TensorFolder, operand
from tests.project import table
from tests.steps.models import (
    CAPACITY,
    WEIGHTS,
    decoder,
    generating,
    greedy_in_numpy,
    logits_in_numpy,
    text_of,
    write_tokenizer,
)

PROMPTS = [[5, 9, 2], [7]]
_NOISE = np.random.default_rng(3).standard_normal(WEIGHTS["head"].shape, np.float32)
CHANGED = WEIGHTS | {"head": WEIGHTS["head"] + _NOISE / 8}


def goldens_of(project, **keys):
    context = open_context(project.check(**keys)[0].case, project.store)
    return TensorFolder.read(context.golden_run.entry.folder)


def tokens_of(goldens, sample=0):
    return operand(goldens, TOKENS, sample).whole()[0].tolist()


@pytest.mark.parametrize("layout", ["growing", "in_place", "longer", "slices"])
def test_every_kind_of_cache_gives_the_logits_of_the_whole_text_read_at_once(project, layout):
    goldens = goldens_of(project, **generating(project, PROMPTS, decoder(layout)))
    for sample, prompt in enumerate(PROMPTS):
        expected = greedy_in_numpy(prompt, 20)
        assert tokens_of(goldens, sample) == expected
        whole = logits_in_numpy([*prompt, *expected[:-1]])[len(prompt) - 1 :]
        np.testing.assert_allclose(operand(goldens, LOGITS, sample).whole(), whole, atol=1e-4)


def test_a_decoder_for_one_token_takes_over_from_a_prefill_without_a_past(project):
    first, later = decoder(), decoder()
    for cache in [each for each in first.graph.input if each.name.startswith("past")]:
        first.graph.input.remove(cache)
        first.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1, 2, 0, 8), np.float32), cache.name))
    onnx.save(first, project.folder / "first.onnx")
    keys = generating(project, PROMPTS, later, prefill="first.onnx")
    assert tokens_of(goldens_of(project, **keys)) == greedy_in_numpy(PROMPTS[0], 20)


def test_a_text_ends_at_the_publishers_token_unless_that_is_switched_off(project):
    expected, keys = greedy_in_numpy(PROMPTS[0], 20), generating(project, PROMPTS)
    write_tokenizer(project.folder, eos_token_id=[expected[4]])
    assert tokens_of(goldens_of(project, **keys)) == expected[: expected.index(expected[4]) + 1]
    keys["generate"]["stop_at_end"] = False
    assert tokens_of(goldens_of(project, **keys)) == expected


def test_prompts_go_into_the_chat_template(project):
    keys = generating(project, [[7]], chat=True)
    template = "w1 {{ messages[0].content }}{% if add_generation_prompt %} w3{% endif %}"
    project.write("tokenizer_config.json", json.dumps({"chat_template": template}))
    assert tokens_of(goldens_of(project, **keys)) == greedy_in_numpy([1, 7, 3], 20)


@pytest.mark.slow
def test_a_sound_decoder_passes_on_each_runtime_with_its_texts_speeds_and_profiles(served):
    sweep, gates = {"app.runtime": ["onnxruntime", "openvino"]}, {"tokens_per_s": 1, "first_token_ms": 1e5}
    keys = generating(served, PROMPTS) | {"app": {"precision": "fp32"}, "sweep": sweep, "gates": gates}
    run = served.run(**keys, profile={"operator_runs": 1})
    assert [(case.reason, case.culprits) for case in run.cases] == [(None, ())] * 2
    for row in table(run, "cases"):
        own = {"case_id": row["case_id"]}
        assert (row["token_agreement"], row["mean_kl"] < 1e-10, row["coverage"] > 0.9) == (1, True, True)
        texts = [(each["golden_answer"], each["actual_answer"]) for each in table(run, "samples", **own)]
        assert texts == [(text_of(greedy_in_numpy(prompt, 20)),) * 2 for prompt in PROMPTS]
        steps = table(run, "steps", **own)
        assert [each["context_tokens"] for each in steps] == [*range(3, 23), *range(1, 21)]
        later_ms = [each["latency_ms"] for each in steps if each["step"]]
        assert row["tokens_per_s"] == pytest.approx(1000 * len(later_ms) / sum(later_ms))
        assert row["first_token_ms"] == pytest.approx(np.mean([x["latency_ms"] for x in steps if not x["step"]]))
        assert table(run, "ops", level="total", **own)
        assert table(run, "first_ops", level="total", phase="prefill", **own)


def test_the_scores_and_the_place_where_the_texts_part_are_those_of_a_direct_computation(served):
    onnx.save(decoder(), served.folder / "right.onnx")
    prompt, gates = PROMPTS[0], {"tokens_per_s": 1e9}
    keys = generating(served, [prompt], decoder(weights=CHANGED)) | {"golden": {"model": "right.onnx"}}
    run = served.run(**keys, gates=gates, profile={"dump_samples": 0})

    right, own = greedy_in_numpy(prompt, 20), greedy_in_numpy(prompt, 20, weights=CHANGED)
    golden, actual = (logits_in_numpy([*prompt, *right[:-1]], each)[len(prompt) - 1 :] for each in (WEIGHTS, CHANGED))
    kl = rel_entr(softmax(golden, 1), softmax(actual, 1)).sum(1)
    before, after = (np.exp(-log_softmax(each, 1)[range(20), right].mean()) for each in (golden, actual))
    (row,), (sample,) = table(run, "cases"), table(run, "samples")
    assert (row["mean_kl"], row["worst_kl"]) == pytest.approx((kl.mean(), kl.max()), rel=1e-3)
    assert row["perplexity_change"] == pytest.approx(after / before - 1, rel=1e-3)
    assert row["token_agreement"] == np.mean(actual.argmax(1) == right) < 1
    assert (sample["golden_answer"], sample["actual_answer"]) == (text_of(right), text_of(own))
    step = next(step for step in range(20) if own[step] != right[step])
    margin = golden[step, right[step]] - golden[step, own[step]]
    assert f"part at step {step}, where the golden's token led by {margin:.2g}" in sample["difference"]
    assert all(name in row["reason"] for name in ("mean_kl", "tokens_per_s")), row["reason"]


@pytest.mark.slow
def test_a_validation_holds_the_predictions_and_speeds_against_the_old_models(served):
    onnx.save(decoder(), served.folder / "old.onnx")
    keys = generating(served, PROMPTS[:1], decoder(weights=CHANGED))
    config = served.config(**keys, profile={"dump_samples": 0}, validation={"budget_s": 0.01})
    (case,) = goldrun.validate(config, served.folder / "old.onnx", served.store.root).cases
    assert case.status == "failed"
    assert "against the baseline, mean_kl" in case.reason
    assert {"first_token_ms", "tokens_per_s", "peak_memory_mb"} <= case.validation.metrics.keys()


def test_a_private_set_leaves_no_text_in_the_report(served):
    run = served.run(**generating(served, PROMPTS), task={"private": True}, profile={"dump_samples": 0})
    assert run.passed, run.cases[0].reason
    stored = repr([table(run, name) for name in ("cases", "samples", "steps")])
    assert not any(f"w{token}" in stored.replace("'", " ").split() for token in range(48))


@pytest.mark.parametrize(
    ("layout", "changes", "words"),
    [
        ("in_place", {"generate": {"tokens": CAPACITY}}, f"room for {CAPACITY} tokens"),
        ("growing", {"generate": {"prompts": None}}, "Name a text file"),
        ("growing", {"generate": {"chat": True}}, "no chat template"),
        ("growing", {"generate": {"tokenizer": "empty"}}, "no tokenizer.json"),
        ("growing", {"generate": {"tokenizer": "large"}}, "Name the model's own tokenizer"),
        ("growing", {"inputs": {"input_ids": {"value": 1}}}, "is filled by `generate`"),
        ("growing", {"gates": {"cosine_similarity": 0.9}}, "decides nothing with `generate`"),
        ("growing", {"loop": {"state": {"past_*": "next_*"}}}, "no output 'next_k0'"),
    ],
)
def test_a_mistake_is_named(project, layout, changes, words):
    keys = generating(project, [[5, 9, 2], [60]], decoder(layout))
    project.write("empty/README", "")
    (project.folder / "large").mkdir()
    write_tokenizer(project.folder / "large", words=64)
    changes = changes | {"generate": keys["generate"] | changes.get("generate", {})}
    assert words in project.mistake(**changes)


def test_a_model_without_a_cache_is_refused(project):
    keys = generating(project, PROMPTS)
    project.model()
    assert "needs a decoder with a key-value cache" in project.mistake(**keys)
