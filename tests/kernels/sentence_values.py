"""Makes the folders in models/sentences/, and records what `sentence-transformers` gives for them.

Each folder holds only what that library adds to a model. The tests lay it over a copy of models/bert.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

MODELS = Path(__file__).parent / "models"
LETTERS = "abcdefghijklmnopqrs"
SENTENCES = ["c d e", " ".join(LETTERS), "", " ".join(LETTERS[::-1] * 6), " ".join(LETTERS[:10])]
PROMPT = "a b "


def older(folder):
    """As releases before 5 saved it: every pooling mode at once, then Dense and Normalize."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    modes = "mean_tokens", "lasttoken", "cls_token", "weightedmean_tokens", "max_tokens", "mean_sqrt_len_tokens"
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(kinds.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": 12, "do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": 32} | {f"pooling_mode_{mode}": True for mode in modes},
    }
    for path in "1_Pooling", "2_Dense":
        (folder / path).mkdir()
    for path, contents in files.items():
        (folder / path).write_text(json.dumps(contents, indent=2) + "\n")
    modules.Dense(6 * 32, 8).save(str(folder / "2_Dense"))


def newer(folder):
    """As the library saves it today, with a prompt, and a tokenizer that pads and truncates on the left."""
    sides = {"model_max_length": 12, "truncation_side": "left", "padding_side": "left"}
    norm = modules.LayerNorm(24)
    for parameter in norm.parameters():
        parameter.data = torch.randn(24)
    steps = [
        modules.Transformer(str(folder), model_kwargs={"dtype": torch.float32}, processor_kwargs=sides),
        modules.Dense(32, 8, False, None, module_input_name="token_embeddings"),
        modules.Pooling(8, ("weightedmean", "cls", "mean"), include_prompt=False),
        modules.Normalize(),
        modules.Dropout(),
        norm,
        modules.Dense(24, 10, True, torch.nn.GELU(), use_residual=True),
    ]
    model = SentenceTransformer(modules=steps, prompts={"query": PROMPT}, default_prompt_name="query", truncate_dim=6)
    model.save(str(folder), create_model_card=False)


if __name__ == "__main__":
    for make, prompt in (older, ""), (newer, PROMPT):
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(shutil.copytree(MODELS / "bert", name, dirs_exist_ok=True))
            (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS]))
            make(folder)
            model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32})
            tokens = model.tokenizer([prompt + each for each in SENTENCES], padding=True, return_tensors="pt")
            values = {key: tokens[key].int() for key in ("input_ids", "attention_mask")}
            for key, normalize in ("embeddings", False), ("unit", True):
                values[key] = model.encode(SENTENCES, convert_to_tensor=True, normalize_embeddings=normalize)
            for own in "config.json", "model.safetensors", "vocab.txt", "tokenizer.json":
                (folder / own).unlink(missing_ok=True)
            shutil.copytree(folder, MODELS / "sentences" / make.__name__, dirs_exist_ok=True)
            save_file(values, MODELS / "sentences" / f"{make.__name__}.safetensors")
