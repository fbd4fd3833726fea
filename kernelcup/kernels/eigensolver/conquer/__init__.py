"""Batched divide and conquer for symmetric tridiagonal matrices.

The eigenvalues come first, for every level of the tree (tree.py). Then one matrix product per
level builds the vectors (merge.py), which needs Hopper.
`eigensolver.plain.conquer` explains the method.
"""

from torch import Tensor

from kernelcup.kernels.eigensolver.conquer.merge import merge
from kernelcup.kernels.eigensolver.conquer.tree import grow_tree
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
    batch, n = diagonal.shape
    if not 1 <= n <= LARGEST:
        raise ValueError(f"the order must be from 1 to {LARGEST}, not {n}")
    padded = -(-n // PADDING) * PADDING
    values, ranks, vectors, recipes = grow_tree(diagonal, offdiagonal, padded, precision)
    *inner, top = recipes.unbind(1)
    for level, recipe in enumerate(inner):
        size = 2 * LEAF << level
        halves = 2 if is_split(2 * size, n, precision) else 1
        merged = vectors.new_empty(batch, halves, padded, size)
        merge(vectors, merged, recipe, n, None)
        vectors = merged
    result = vectors.new_empty(batch, 1, padded, padded, dtype=ACCURACY[precision].output)
    merge(vectors, result, top, n, ranks)
    return values, result[:, 0, :n, :n].mT
