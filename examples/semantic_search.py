"""Finds the sentences closest in meaning to a question, with MiniLM.

    pip install ".[onnx]" huggingface_hub tokenizers
    python examples/semantic_search.py "What should I cook tonight?"

The first run downloads the model (90 MB) from Hugging Face.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import canela

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 32
SENTENCES = [
    "Simmer the lentils with cumin and garlic for twenty minutes.",
    "The central bank raised interest rates by half a point.",
    "A total eclipse happens when the Moon hides the whole Sun.",
    "The striker scored twice in the last ten minutes of the final.",
    "Water the tomato seedlings every morning until they are established.",
    "Restarting the router often brings a dropped connection back.",
    "The night train to Vienna leaves from platform nine.",
    "Regular exercise lowers blood pressure and improves sleep.",
    "Octopuses have three hearts and can change the colour of their skin.",
    "The quartet played Schubert to a silent hall.",
]
QUESTIONS = ["My internet keeps cutting out.", "Who won the football?", "Facts about sea animals"]


@canela.jit
def pool(states, mask):
    """The direction of the mean over each sentence's real tokens."""
    total = (states * mask[..., None].astype(states.dtype)).sum(1)
    return total / np.sqrt((total * total).sum(-1, keepdims=True))


def embed(model, tokenizer, sentences):
    vectors = []
    for start in range(0, len(sentences), BATCH):
        encoded = tokenizer.encode_batch(sentences[start : start + BATCH])
        ids = np.array([each.ids for each in encoded])
        mask = np.array([each.attention_mask for each in encoded])
        outputs = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        vectors.append(pool(outputs["last_hidden_state"], mask))
    return np.concatenate(vectors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--file", type=Path, help="the sentences to search, one to a line")
    options = parser.parse_args()
    lines = options.file.read_text().splitlines() if options.file else SENTENCES
    if not (sentences := [line for line in lines if line.strip()]):
        parser.error(f"{options.file} has no sentences")

    model = canela.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)

    scores = embed(model, tokenizer, options.questions) @ embed(model, tokenizer, sentences).T
    for question, row in zip(options.questions, scores, strict=True):
        print(question)
        for best in np.argsort(-row)[:3]:
            print(f"  {row[best]:5.2f}  {sentences[best]}")


if __name__ == "__main__":
    main()
