"""Batched divide and conquer for symmetric tridiagonal matrices.

The eigenvalues come first, for every level of the tree (tree.py). Then one matrix product per
level builds the vectors (merge.py), which needs Hopper.
`eigensolver.plain.conquer` explains the method.
"""

import torch
from torch import Tensor

from kernelcup.kernels.eigensolver.conquer.merge import merge
from kernelcup.kernels.eigensolver.conquer.tree import SPAN, SPAN_LEVELS, Tree
from kernelcup.kernels.eigensolver.plain.conquer import ACCURACY, LEAF, is_split

LARGEST = 8192  # A join keeps three rows of fp64 in shared memory.
PADDING = 32


def solve_tridiagonal(
    diagonal: Tensor, offdiagonal: Tensor, precision: str
) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues, fp32 [B, n], and eigenvectors in columns, [B, n, n].

    The inputs are fp32 [B, n] with contiguous rows; `offdiagonal[:, k]` couples k and k + 1. The
    vectors are fp16 for "fast", and fp32 for "medium" and "high". "medium" is as exact as the fp32
    eigenvalues of "fast" allow, and "high" finds them in fp64. The vectors are the view
    `[:, :n, :n].mT` of a contiguous array, padded with zeros to a multiple of PADDING both ways.
    A matrix that is not finite gets NaN eigenvalues. Nothing waits for the host.
    """
    return Solver(diagonal, offdiagonal, precision).finish()


class Solver:
    """`solve_tridiagonal` in two parts, of which `begin` reads only the first `known` rows.

    That part allocates nothing, so it may run on another stream.
    """

    def __init__(
        self, diagonal: Tensor, offdiagonal: Tensor, precision: str, known: int = 0
    ) -> None:
        self._batch, self._n = diagonal.shape
        if not 1 <= self._n <= LARGEST:
            raise ValueError(f"the order must be from 1 to {LARGEST}, not {self._n}")
        self._padded, self._precision = -(-self._n // PADDING) * PADDING, precision
        self._tree = Tree(diagonal, offdiagonal, self._padded, precision)
        self.early_rows = min(known, self._n - 1) // SPAN * SPAN
        # The vectors before each level. What `begin` doesn't need lives for two levels only.
        shared_levels = range(SPAN_LEVELS + 1 if self.early_rows else 1)
        self._vectors = {level: self._new_vectors(level) for level in shared_levels}

    def begin(self) -> None:
        rows, vectors = range(self.early_rows), self._vectors
        self._tree.grow_spans(rows, vectors[0])
        for level in range(SPAN_LEVELS):
            recipe = self._tree.recipes[:, level]
            merge(vectors[level], vectors[level + 1], recipe, self._n, rows, overlap=level > 0)

    def finish(self) -> tuple[Tensor, Tensor]:
        tree, vectors, n = self._tree, self._vectors, self._n
        later, whole = range(self.early_rows, self._padded), range(self._padded)
        tree.grow_spans(later, vectors[0])
        values, ranks = tree.join_spans()
        for level, recipe in enumerate(tree.recipes.unbind(1)):
            if level + 1 not in vectors:
                vectors[level + 1] = self._new_vectors(level + 1)
            rows = later if level < SPAN_LEVELS else whole
            order = ranks if level + 1 == tree.levels else None
            merge(vectors.pop(level), vectors[level + 1], recipe, n, rows, order)
        return values, vectors.pop(tree.levels)[:, 0, :n, :n].mT

    def _new_vectors(self, level: int) -> Tensor:
        like, padded, size = self._tree.recipes, self._padded, LEAF << level
        if level == self._tree.levels:
            return like.new_empty(
                self._batch, 1, padded, padded, dtype=ACCURACY[self._precision].output
            )
        halves = 2 if level == 0 or is_split(2 * size, self._n, self._precision) else 1
        return like.new_empty(self._batch, halves, padded, size, dtype=torch.float16)
