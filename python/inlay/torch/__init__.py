"""Attention and the norms as PyTorch's custom ops, with autograd, and the optimizers as `torch.optim` classes."""

from . import optim
from ._attention import attention
from ._norms import LayerNorm, RMSNorm, layer_norm, rms_norm

__all__ = ["LayerNorm", "RMSNorm", "attention", "layer_norm", "optim", "rms_norm"]
