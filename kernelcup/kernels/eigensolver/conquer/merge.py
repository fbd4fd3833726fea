"""Applies one level's recipe to the vectors: new = mixing · blockdiag(left, right).

A program takes a tile of new vectors and of one half's components, so it multiplies no zero block.
The mixing matrix is never stored. Each of its entries costs a reciprocal and four other
instructions, is made in registers as the tensor cores' left operand, and then serves a whole row
of the tile.
"""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from kernelcup.kernels.eigensolver.plain.conquer import STORED_SCALE

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@dataclass(frozen=True)
class Tile:
    vectors: int
    components: int
    depth: int
    warps: int
    stages: int


@triton.jit
def _reciprocal(x: tl.tensor) -> tl.tensor:
    if _INTERPRETED:
        return 1 / x
    else:  # Triton's own division spends three more instructions on subnormals.
        return tl.inline_asm_elementwise(
            "rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1
        )


@triton.jit
def _finished(x: tl.tensor) -> tl.tensor:
    """Waits for a product. Left running, it reads registers that the next trip overwrites."""
    if _INTERPRETED:
        return x
    else:
        return tl.inline_asm_elementwise(
            "mov.b32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1
        )


@triton.jit(do_not_specialize=["n"])
def _merge(
    old: tl.tensor,
    new: tl.tensor,
    recipe: tl.tensor,
    order: tl.tensor,
    recipe_stride: tl.tensor,
    n: tl.tensor,
    padded: tl.tensor,
    half: tl.tensor,
    width: tl.tensor,
    SCALE: tl.constexpr,
    SPLIT_OLD: tl.constexpr,
    SPLIT_NEW: tl.constexpr,
    LAST: tl.constexpr,
    RAGGED: tl.constexpr,
    VECTORS: tl.constexpr,
    COMPONENTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    across, down = tl.cdiv(width, COMPONENTS), tl.cdiv(padded, VECTORS)
    matrix = (tl.program_id(0) // (across * down)).to(tl.int64)
    first_vector = tl.program_id(0) % down * VECTORS
    first_component = tl.program_id(0) // down % across * COMPONENTS
    side = first_component // half * half
    start = tl.multiple_of(first_vector // (2 * half) * (2 * half) + side, 64)
    vector = first_vector + tl.arange(0, VECTORS)
    component = tl.multiple_of(first_component, COMPONENTS) + tl.arange(0, COMPONENTS)

    recipe += matrix * recipe_stride
    if LAST:
        slot = tl.load(order + matrix * n + vector, vector < n, 0)
    else:
        slot = tl.minimum(vector, padded - 1)
    origin = tl.load(recipe + 2 * padded + slot)
    slope = tl.load(recipe + 3 * padded + slot).to(tl.float32) / SCALE
    offset = tl.load(recipe + 4 * padded + slot).to(tl.float32) / SCALE

    source = start + tl.arange(0, DEPTH)
    old += matrix * (2 if SPLIT_OLD else 1) * padded * half
    old += source[:, None] * half + (component - tl.multiple_of(side, 64))[None, :]
    total = tl.zeros((VECTORS, COMPONENTS), tl.float32)
    for _ in range(tl.cdiv(tl.minimum(half, padded - start), DEPTH)):
        inside = source < padded if RAGGED else tl.full((DEPTH,), True, tl.int1)
        pole = tl.load(recipe + source, inside, 3)
        numerator = tl.load(recipe + padded + source, inside, 0).to(tl.float32)
        distance = (pole[None, :] - origin[:, None]).to(tl.float32)
        mixing = numerator[None, :] * _reciprocal(distance * slope[:, None] + offset[:, None])
        rounded = mixing.to(tl.float16)
        high = tl.load(old, inside[:, None], 0)
        if SPLIT_OLD:
            total = tl.dot(rounded, tl.load(old + padded * half, inside[:, None], 0), total)
            total = tl.dot((mixing - rounded.to(tl.float32)).to(tl.float16), high, total)
        total = _finished(tl.dot(rounded, high, total))
        source += DEPTH
        old += DEPTH * half

    if LAST:
        total *= tl.where(vector < n, 1 / SCALE / SCALE, 0)[:, None]
    else:
        total *= 1 / SCALE
    new += matrix * (2 if SPLIT_NEW else 1) * padded * width
    new += vector[:, None] * width + component[None, :]
    within = (vector < padded)[:, None] & (component < width)[None, :]
    result = total.to(new.dtype.element_ty)
    tl.store(new, result, within)
    if SPLIT_NEW:
        tl.store(new + padded * width, (total - result.to(tl.float32)).to(tl.float16), within)


def choose_tile(batch: int, padded: int, half: int, split: bool) -> Tile:
    return Tile(64, min(half, 128), 32 if split else 64, 4, 3)


def merge(old: Tensor, new: Tensor, recipe: Tensor, n: int, order: Tensor | None) -> None:
    """Fills `new` from `old`, both [B, halves, padded, size of a block], a vector to a row.

    Two halves are the high and low parts of a split number. Stored vectors carry STORED_SCALE,
    except after the last merge, which also puts them in `order` and zeroes the padding.
    """
    batch, halves, padded, half = old.shape
    width = new.shape[3]
    tile = choose_tile(batch, padded, half, halves == 2)
    programs = batch * triton.cdiv(padded, tile.vectors) * triton.cdiv(width, tile.components)
    _merge[(programs,)](
        old,
        new,
        recipe,
        order,
        recipe.stride(0),
        n,
        padded,
        half,
        width,
        SCALE=STORED_SCALE,
        SPLIT_OLD=halves == 2,
        SPLIT_NEW=new.shape[1] == 2,
        LAST=order is not None,
        RAGGED=padded % tile.depth != 0,
        VECTORS=tile.vectors,
        COMPONENTS=tile.components,
        DEPTH=tile.depth,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
