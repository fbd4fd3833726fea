"""Divide and conquer for batches of symmetric tridiagonal matrices (LAPACK's stedc).

Tearing T at an off-diagonal entry β leaves two halves and a rank-one term, so in the halves'
eigenbases T = diag(d) + ρzzᵀ with ρ = |β|. Its eigenvalues are the roots of the secular function
f(λ) = 1 + Σ ρz²/(d − λ), and its eigenvectors are z/(d − λ).

Poles with a negligible ρz deflate. Unlike in LAPACK, close poles need no rotations: the i-th
smallest is moved up by i steps of a fine grid, and its root is moved back. That makes them distinct
and their differences exact, and the Gu–Eisenstat weights ask for no more than that.

The eigenvalues come first, for every level of the tree (tree.py). Then one matrix product a level
updates the vectors (laed3.py).
"""

import torch
from torch import Tensor

from kernelcup.kernels.eigensolver.precision import PhasePrecision
from kernelcup.kernels.eigensolver.stedc.laed3 import update_vectors
from kernelcup.kernels.eigensolver.stedc.tree import LEAF, SPAN, SPAN_LEVELS, Tree
from kernelcup.kernels.eigensolver.sytrd import padded_order

LARGEST_ORDER = 16384  # laed3.cu keeps the generators of half a block in shared memory.


def is_split(size: int, n: int, precision: PhasePrecision) -> bool:
    """Whether the update into blocks of this size takes its factors as two fp16 halves each.

    An fp16 rounding adds a residual that grows as √n, and the gates grow as n. So small matrices
    can afford only the last rounding, and the others those of their top merges.
    """
    return precision.storage == torch.float32 or n <= 384 or size < min(n / 2, 512)


def solve(
    diagonal: Tensor, offdiagonal: Tensor, precision: PhasePrecision
) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues, fp32 [B, n], and eigenvectors in columns, [B, n, n].

    The inputs are fp32 [B, n] with contiguous rows; `offdiagonal[:, k]` couples k and k + 1. The
    vectors, of type `precision.storage`, are the view `[:, :n, :n].mT` of a contiguous array that
    is padded with zeros as sytrd's results are.
    A matrix that is not finite gets NaN eigenvalues. Nothing waits for the host.
    """
    return Solver(diagonal, offdiagonal, precision).finish()


def eigenvalues(diagonal: Tensor, offdiagonal: Tensor, precision: PhasePrecision) -> Tensor:
    """`solve`'s eigenvalues alone."""
    batch, padded = len(diagonal), padded_order(diagonal.shape[1])
    tree = Tree(diagonal, offdiagonal, padded, precision)
    tree.solve_spans(range(padded), diagonal.new_empty(batch, 2, padded, LEAF, dtype=torch.float16))
    return tree.merge_spans()[0]


class Solver:
    """`solve` in two parts, of which `begin` reads only the first `known` rows.

    That part allocates nothing, so it may run on another stream.
    """

    def __init__(
        self, diagonal: Tensor, offdiagonal: Tensor, precision: PhasePrecision, known: int = 0
    ) -> None:
        self._batch, self._n = diagonal.shape
        if not 1 <= self._n <= LARGEST_ORDER:
            raise ValueError(f"the order must be from 1 to {LARGEST_ORDER}, not {self._n}")
        self._padded, self._precision = padded_order(self._n), precision
        self._tree = Tree(diagonal, offdiagonal, self._padded, precision)
        self.early_rows = min(known, self._n - 1) // SPAN * SPAN
        # The vectors before each level. What `begin` doesn't need lives for two levels only.
        shared_levels = range(SPAN_LEVELS + 1 if self.early_rows else 1)
        self._vectors = {level: self._new_vectors(level) for level in shared_levels}

    def begin(self) -> None:
        rows, vectors = range(self.early_rows), self._vectors
        self._tree.solve_spans(rows, vectors[0])
        for level in range(SPAN_LEVELS):
            generators = self._tree.generators[:, level]
            update_vectors(
                vectors[level], vectors[level + 1], generators, self._n, rows, pdl=level > 0
            )

    def finish(self) -> tuple[Tensor, Tensor]:
        tree, vectors, n = self._tree, self._vectors, self._n
        later, whole = range(self.early_rows, self._padded), range(self._padded)
        tree.solve_spans(later, vectors[0])
        values, ranks = tree.merge_spans()
        for level, generators in enumerate(tree.generators.unbind(1)):
            if level + 1 not in vectors:
                vectors[level + 1] = self._new_vectors(level + 1)
            rows = later if level < SPAN_LEVELS else whole
            order = ranks if level + 1 == tree.levels else None
            update_vectors(vectors.pop(level), vectors[level + 1], generators, n, rows, order)
        return values, vectors.pop(tree.levels)[:, 0, :n, :n].mT

    def _new_vectors(self, level: int) -> Tensor:
        like, padded, size = self._tree.generators, self._padded, LEAF << level
        if level == self._tree.levels:
            return like.new_empty(self._batch, 1, padded, padded, dtype=self._precision.storage)
        halves = 2 if level == 0 or is_split(2 * size, self._n, self._precision) else 1
        return like.new_empty(self._batch, halves, padded, size, dtype=torch.float16)
