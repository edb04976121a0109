"""Calls the kernel of swiglu.cpp on PyTorch's tensors.

g++ -shared -fPIC swiglu.cpp -o swiglu.so $(inlay flags) && python3 swiglu.py swiglu.so
"""

import sys

import torch

import inlay

kernels = inlay.load(sys.argv[1])
gate, up, out = torch.randn(3, 64, 1000, device=inlay.best_device())
kernels.swiglu(gate, up, out)
torch.testing.assert_close(out, torch.nn.functional.silu(gate) * up)
