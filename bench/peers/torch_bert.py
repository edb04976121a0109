"""BERT-base in plain PyTorch, padded and packed, with random f16 weights that can be saved for inlay."""

import json
import struct
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

WIDTH, HEADS, INNER, LAYERS, VOCABULARY, POSITIONS, EPS = 768, 12, 3072, 12, 30522, 1024, 1e-12

Attend = Callable[[Tensor, Tensor, int], Tensor]

# The shapes of a layer's weights, in the order that `layer` takes them. Each has a bias.
PARTS = {
    "attention.self": (3 * WIDTH, WIDTH),
    "attention.output.dense": (WIDTH, WIDTH),
    "attention.output.LayerNorm": (WIDTH,),
    "intermediate.dense": (INNER, WIDTH),
    "output.dense": (WIDTH, INNER),
    "output.LayerNorm": (WIDTH,),
}


def attend_padded(qkv: Tensor, bias: Tensor, length: int) -> Tensor:
    q, k, v = qkv.view(-1, length, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
    return scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)


def attend_packed(qkv: Tensor, starts: Tensor, length: int) -> Tensor:
    q, k, v = qkv.view(-1, 3, HEADS, WIDTH // HEADS).unbind(1)
    flash = torch.ops.aten._flash_attention_forward
    return flash(q, k, v, starts, starts, length, length, 0.0, False, False)[0].flatten(1)


def layer(x: Tensor, w: list[Tensor], attend: Attend, extra: Tensor, length: int) -> Tensor:
    attended = attend(linear(x, w[0], w[1]), extra, length)
    x = layer_norm(x + linear(attended, w[2], w[3]), (WIDTH,), w[4], w[5], EPS)
    return layer_norm(x + linear(gelu(linear(x, w[6], w[7])), w[8], w[9]), (WIDTH,), w[10], w[11], EPS)


class Bert:
    def __init__(self, device: str) -> None:
        def noise(*shape: int) -> Tensor:
            return torch.randn(shape, dtype=torch.float16, device=device) * 0.03

        def affine(shape: tuple[int, ...]) -> list[Tensor]:
            return [noise(*shape) + (len(shape) == 1), noise(shape[0])]

        self.words, self.positions, self.norm = noise(VOCABULARY, WIDTH), noise(POSITIONS, WIDTH), affine((WIDTH,))
        self.layers = [[tensor for shape in PARTS.values() for tensor in affine(shape)] for _ in range(LAYERS)]

    def embed(self, ids: Tensor) -> Tensor:
        return layer_norm(self.words[ids] + self.positions[: ids.shape[1]], (WIDTH,), *self.norm, EPS)

    def run(self, each: Callable[..., Tensor], x: Tensor, attend: Attend, extra: Tensor, length: int) -> Tensor:
        for weights in self.layers:
            x = each(x, weights, attend, extra, length)
        return x

    def named_tensors(self) -> dict[str, Tensor]:
        named = {"word_embeddings.weight": self.words, "position_embeddings.weight": self.positions}
        named |= {"LayerNorm.weight": self.norm[0], "LayerNorm.bias": self.norm[1]}
        named = {f"embeddings.{name}": tensor for name, tensor in named.items()}
        kinds = [(part, kind) for part in PARTS for kind in ("weight", "bias")]
        for index, weights in enumerate(self.layers):
            for (part, kind), tensor in zip(kinds, weights, strict=True):
                thirds = [".query", ".key", ".value"] if part == "attention.self" else [""]
                for third, piece in zip(thirds, tensor.chunk(len(thirds)), strict=True):
                    named[f"encoder.layer.{index}.{part}{third}.{kind}"] = piece
        return named

    def save(self, folder: Path) -> None:
        config = {"model_type": "bert", "vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": INNER}
        config |= {"num_attention_heads": HEADS, "num_hidden_layers": LAYERS, "max_position_embeddings": POSITIONS}
        (folder / "config.json").write_text(json.dumps(config | {"type_vocab_size": 0}))
        named, header, end = self.named_tensors(), {}, 0
        for name, tensor in named.items():
            header[name] = {"dtype": "F16", "shape": list(tensor.shape), "data_offsets": [end, end + tensor.nbytes]}
            end += tensor.nbytes
        text = json.dumps(header).encode()
        with (folder / "model.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for tensor in named.values():
                file.write(tensor.cpu().numpy().tobytes())
