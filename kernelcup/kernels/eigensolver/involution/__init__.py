"""A short cut for involutions: symmetric matrices with A² ≈ I, whose eigenvalues are all near ±1.

The columns of A ± I, twice the projectors onto the two eigenspaces, are eigenvectors. So one
reflector turns e₀ into an eigenvector, and leaves a smaller involution that is known without a
matrix-vector product. Taking at each step the sign of the diagonal entry, the whole reduction is
the factorisation A + S = C·S·Cᵀ, with S a diagonal of signs: no pivot is below 1, and the ranks
need not be known. The reflectors are the columns of C + √2·I, and the eigenvalues are S.

Nothing is taken on trust. Each matrix's answer is measured against the gates of
`precision="fast"`, and those that miss them go to the general solver.
"""

from collections.abc import Callable

from torch import Tensor

from kernelcup.kernels import jit
from kernelcup.kernels.eigensolver.involution.probe import Probe
from kernelcup.kernels.eigensolver.pinned_flags import which
from kernelcup.kernels.eigensolver.syevd import SCRATCH_BYTES, SCRATCH_INPUTS, capturing

__all__ = ["Probe", "solve", "worth_probing"]

Solver = Callable[[Tensor], tuple[Tensor, Tensor]]

# The gates narrow with n, and below this fp16 fails them.
LEAST_ORDER = 128
# Under this batch·n³, the general solver is too quick to pay for the wait after a `Probe`.
LEAST_WORK = 2**34
# The share of each gate that an accepted answer may use; the rest covers the test's own rounding.
ACCEPTED_SHARE = 0.75

# The kernels pad to whole tiles. With the general solver's speculative start, they hold this many
# such batches in fp32, which for some orders is more scratch memory than we promise.
_PADDING, _PADDED_COPIES = 128, 4.3


def worth_probing(a: Tensor) -> bool:
    """Whether this shape can afford a `Probe`. On a CPU, LAPACK beats the short cut anyway."""
    batch, n, _ = a.shape
    if n < LEAST_ORDER or batch * n**3 < LEAST_WORK or not jit.can_launch(a.device):
        return False
    if not jit.current_gpu(a.device).arch.mma:
        return False
    padded_bytes = 4 * batch * (n + -n % _PADDING) ** 2
    return (
        _PADDED_COPIES * padded_bytes <= SCRATCH_INPUTS * a.nbytes + SCRATCH_BYTES
        and not capturing(a)
    )


def solve(a: Tensor, general: Solver) -> tuple[Tensor, Tensor]:
    """(L, Q) from the lower triangles of contiguous fp32 `a`, which is `worth_probing`."""
    values, vectors, share = attempt(a)
    if rejected := which(~(share <= ACCEPTED_SHARE)):  # NaN too
        values[rejected], vectors[rejected] = general(a[rejected])
    return values, vectors


def attempt(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """L and Q as if every matrix were an involution, and the share of the gates that each uses."""
    # Importing Triton takes a while, and most processes never meet an involution.
    from kernelcup.kernels.eigensolver.involution import tensor_cores

    return tensor_cores.attempt(a)
