"""Kernels as users write them, which families/user_kernels.py measures.

NAME.cpp, here or in examples/gallery, is the kernel in inlay. NAME_triton.py is its twin in Triton. NAME.py has a
function `job`, which makes the inputs of one case and gives every way to compute its result.
"""
