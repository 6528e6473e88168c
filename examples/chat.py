"""Streams SmolLM2's answer to a question, from weights of 4 bits.

    pip install ".[onnx]" huggingface_hub onnxruntime-genai onnx-ir torch transformers
    python examples/chat.py "Why is the sky blue?"

The first run downloads the model (270 MB) from Hugging Face, and has ONNX Runtime's builder write
it as an ONNX file. Later runs need only Canela and `tokenizers`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import canela

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path(__file__).parents[1] / "out" / "models" / "smollm2_4bit"
TEMPLATE = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
HEADS, DEPTH, LONGEST = 3, 64, 8192


def build(folder):
    from huggingface_hub import snapshot_download

    print(f"Writing {REPOSITORY} to {folder}", file=sys.stderr)
    weights = snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", weights]
        command += ["-o", f"{scratch}/out", "-c", f"{scratch}/cache", "-p", "int4", "-e", "cpu"]
        quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(command, env=quiet, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"The builder failed:\n{done.stderr[-2000:]}")
        shutil.copytree(f"{scratch}/out", folder, dirs_exist_ok=True)


def generate(model, tokens):
    """Yields the likeliest tokens. Each `present` goes back as `past`, and grows in place."""
    pasts = [x.name for x in model.inputs if x.name.startswith("past_key_values")]
    cache, length = dict.fromkeys(pasts, np.zeros((1, HEADS, 0, DEPTH), np.float32)), 0
    while True:
        length += len(tokens)
        mask = np.ones((1, length), np.int64)
        outputs = model(input_ids=np.array([tokens]), attention_mask=mask, **cache)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in pasts}
        tokens = [int(outputs["logits"][0, -1].argmax())]
        yield tokens[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where the model is kept")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    if not (options.folder / "model.onnx").exists():
        build(options.folder)

    model = canela.onnx.load(options.folder / "model.onnx")
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    prompt = tokenizer.encode(TEMPLATE.format(options.question)).ids
    if len(prompt) + options.tokens > LONGEST:
        parser.error(f"the question and the answer may have {LONGEST} tokens together")
    end, stream, times = tokenizer.token_to_id("<|im_end|>"), DecodeStream(), []
    for token in generate(model, prompt):
        times.append(time.perf_counter())
        if token != end:
            print(stream.step(tokenizer, token) or "", end="", flush=True)
        if token == end or len(times) == options.tokens:
            break
    print()
    if len(times) > 1:
        print(f"\n{len(times)} tokens, {(len(times) - 1) / (times[-1] - times[0]):.0f} a second")


if __name__ == "__main__":
    main()
