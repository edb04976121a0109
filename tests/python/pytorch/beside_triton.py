"""Imports the two compilers in the order of the arguments, and lets them compile in turns with empty caches."""

import importlib
import os
import sys
import tempfile

folder = tempfile.TemporaryDirectory()
os.environ.update(INLAY_CACHE_DIR=folder.name, TRITON_CACHE_DIR=folder.name)
if sys.argv[1] == "inlay":  # Its LLVM is at work before Triton's is loaded.
    importlib.import_module("inlay").empty([2], device="cpu").to(dtype="f16")
triton, tl, torch, inlay = map(importlib.import_module, ["triton", "triton.language", "torch", "inlay"])


@triton.jit
def double(x, width: tl.constexpr):
    places = x + tl.arange(0, width)
    tl.store(places, 2 * tl.load(places))


for width in 64, 128:
    for name in sys.argv[1:]:
        x = torch.randn(width, device="cuda")
        if name == "inlay":
            torch.testing.assert_close(inlay.layer_norm(x).out, torch.nn.functional.layer_norm(x, (width,)))
        else:
            double[(1,)](y := x.clone(), width)
            torch.testing.assert_close(y, 2 * x)
        print(name)
