"""`generate` on small models of Transformers, against that library's own greedy text."""

import pytest

from tests.project import table
from tests.runtimes.toolchains import Subject
from tests.steps.models import WORDS, text_of, write_tokenizer

PROMPT = [5, 9, 2, 30]


def _made(kind):
    Subject("onnxruntime", ("fp32",), ("torch", "transformers", "onnxscript")).require()
    import torch
    import transformers

    torch.manual_seed(0)
    shared = {"vocab_size": WORDS, "eos_token_id": None, "pad_token_id": 0}
    if kind == "llama":
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
        config = transformers.LlamaConfig(**shared, **sizes, num_hidden_layers=1, initializer_range=0.5)
        return transformers.LlamaForCausalLM(config).eval()
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_heads": 2, "num_layers": 1, "decoder_start_token_id": 0}
    config = transformers.T5Config(**shared, **sizes, initializer_factor=2.0)
    model = transformers.T5ForConditionalGeneration(config).eval()
    model.decoder.final_layer_norm.weight.data.neg_()  # With its tied embeddings, it would repeat one token.
    return model


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_the_text_is_that_of_transformers_own_greedy_search(served, kind):
    model = _made(kind)
    import torch

    model.save_pretrained(served.folder / "net")
    write_tokenizer(served.folder / "net")
    expected = text_of(model.generate(torch.tensor([PROMPT]), max_new_tokens=8, do_sample=False)[0, -8:].tolist())
    served.write("prompts.txt", text_of(PROMPT))
    run = served.run(app={"kind": "torch", "model": "net"}, generate={"prompts": "prompts.txt", "tokens": 8})
    (case,), (sample,) = run.cases, table(run, "samples")
    assert (case.reason, case.culprits, case.verdict.coverage > 0.8) == (None, (), True)
    assert (sample["golden_answer"], sample["actual_answer"]) == (expected, expected)
    assert len(set(expected.split())) > 2
