"""Dropout in inlay.torch follows PyTorch's generator, also when a forward pass is recomputed or replayed."""

import functools
import unittest

import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import inlay
import inlay.torch as it
from peers import BACKEND, DEVICE, leaves, on_cuda


def dropped_by_a_norm(x, **seed):
    return it.layer_norm(x, dropout=0.5, with_sum=True, **seed)[1]


def dropped_by_attention(x, **seed):
    """Each query sees only its own key."""
    return it.attention(torch.zeros_like(x), x.detach(), x, window=(0, 0), dropout=0.5, **seed)


DROPOUTS = dropped_by_a_norm, dropped_by_attention
SHAPE = 1, 32, 2, 16


class Dropout(unittest.TestCase):
    def assert_consistent(self, x, squares, gradient):
        """`squares` is the square of x after dropout, so both it and its gradient show the mask."""
        assert_close(squares, 4 * x.square() * (squares != 0))
        assert_close(gradient, 8 * x * (squares != 0))

    def test_each_call_draws_a_mask_that_its_gradient_follows(self):
        for drop in DROPOUTS:

            def plain(x, drop=drop):
                return drop(x).square()

            recomputed = [functools.partial(checkpoint, plain, use_reentrant=each) for each in (False, True)]
            compiled = [torch.compile(each, backend=BACKEND, fullgraph=True) for each in (plain, recomputed[0])]
            for function in plain, *recomputed, *compiled:
                (x,) = leaves(SHAPE)
                first, second = function(x), function(x)
                self.assertFalse(torch.equal(first, second))
                first.sum().backward()
                self.assert_consistent(x, first, x.grad)

    def test_a_compiler_that_saves_memory_recomputes_the_same_masks(self):
        def twice(x):
            return dropped_by_a_norm(x).square(), dropped_by_a_norm(x).square()

        for budget in 0.0, 0.5:
            torch.compiler.reset()
            (x,) = leaves(SHAPE)
            with torch._functorch.config.patch(activation_memory_budget=budget):
                first, second = torch.compile(twice, backend=BACKEND, fullgraph=True)(x)
                first.sum().backward()
            self.assertFalse(torch.equal(first, second))
            self.assert_consistent(x, first, x.grad)

    def test_seeds_repeat_it(self):
        (x,) = leaves(SHAPE)
        for drop in DROPOUTS:
            torch.manual_seed(1)
            first = drop(x)
            torch.manual_seed(1)
            self.assertTrue(torch.equal(drop(x), first))
            self.assertTrue(torch.equal(drop(x, seed=3), drop(x, seed=torch.tensor(3, device=DEVICE))))
            self.assertFalse(torch.equal(drop(x, seed=3), drop(x, seed=4)))

    @on_cuda
    def test_each_replay_of_a_graph_draws_a_mask(self):
        def step(drop, x):
            squares = drop(x).square()
            return squares.detach(), *torch.autograd.grad(squares.sum(), x)

        for drop in DROPOUTS:
            step(drop, *leaves(SHAPE))
            (x,), graph = leaves(SHAPE), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                squares, gradient = step(drop, x)
            graph.replay()
            first = squares.clone()
            graph.replay()
            self.assertFalse(torch.equal(first, squares))
            self.assert_consistent(x, squares, gradient)
            with self.assertRaisesRegex(inlay.Error, "each replay"), torch.cuda.graph(torch.cuda.CUDAGraph()):
                drop(x + 1, seed=3)
