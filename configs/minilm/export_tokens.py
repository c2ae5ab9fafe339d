"""Tokenises a file of sentences into a folder for each, unpadded: export_tokens.py SENTENCES OUTPUT."""

import os
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer


def main(sentences: Path, output: Path) -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    for index, sentence in enumerate(sentences.read_text("utf-8").splitlines()):
        tokens = tokenizer.encode(sentence)
        length = sum(tokens.attention_mask)
        inputs = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        (output / str(index)).mkdir(parents=True)
        for name, values in inputs.items():
            np.save(output / str(index) / name, np.array([values[:length]], np.int64))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
