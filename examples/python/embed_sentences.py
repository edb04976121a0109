"""Embeds sentences, and prints how alike they are. Needs `numpy` and `tokenizers`.

python3 embed_sentences.py all-MiniLM-L6-v2 "A cat sits on the mat." "A kitten lies on a rug." "Rates rose in May."
"""

import argparse
from pathlib import Path

import numpy
from tokenizers import Tokenizer

import inlay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with config.json, model.safetensors and tokenizer.json")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()

    encoder = inlay.Encoder(arguments.folder)
    tokenizer = Tokenizer.from_str((arguments.folder / "tokenizer.json").read_text(encoding="utf-8-sig"))
    tokenizer.enable_padding()
    tokenizer.no_truncation()  # `embed` knows the model's limit.
    batch = tokenizer.encode_batch(arguments.sentences)
    ids, mask = numpy.array([each.ids for each in batch]), numpy.array([each.attention_mask for each in batch])

    embeddings = numpy.from_dlpack(encoder.embed(ids, mask, normalize=True).to("cpu"))
    for cosines, sentence in zip(embeddings @ embeddings.T, arguments.sentences, strict=True):
        print(*(f"{cosine:6.3f}" for cosine in cosines), "", sentence)


if __name__ == "__main__":
    try:
        main()
    except (inlay.Error, OSError) as error:
        raise SystemExit(error) from None
