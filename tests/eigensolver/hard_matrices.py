"""Matrices from the literature on symmetric eigensolvers, none of which our generator makes.

`HARD[name](n)` is one fp64 matrix on the CPU, for any n ≥ 1. `hard_batch(n)` stacks them all in
fp32, in the order of `HARD`, and `hard_tridiagonals(n)` gives the tridiagonal ones as (d, e).
`errors` measures an answer in fp64.
"""

import math

import torch

F64 = torch.float64


def index(n):
    return torch.arange(n, dtype=F64)


def ones(n):
    return torch.ones(n, dtype=F64)


def eye(n):
    return torch.eye(n, dtype=F64)


def seeded(n):
    return torch.Generator().manual_seed(n)


def noise(n):
    g = torch.randn(n, n, dtype=F64, generator=seeded(n))
    return (g + g.T) / 2


def rotated(values):
    n = len(values)
    q = torch.linalg.qr(torch.randn(n, n, dtype=F64, generator=seeded(n))).Q
    a = (q * values) @ q.T
    return (a + a.T) / 2


def glued_wilkinson(n, glue, size=21):
    """Copies of W₂₁⁺ joined weakly: clusters as tight as the glue (Dhillon, Parlett and Vömel)."""
    joints = index(n - 1) % size == size - 1
    return (index(n) % size - size // 2).abs(), ones(n - 1).masked_fill(joints, glue)


def graded(n, decades):
    d = 10 ** (-decades * index(n) / max(n - 1, 1))
    return d, (d[1:] * d[:-1]).sqrt() / 2


TRIDIAGONAL = {
    "wilkinson": lambda n: ((index(n) - (n - 1) / 2).abs(), ones(n - 1)),
    "wilkinson_minus": lambda n: (index(n) - (n - 1) / 2, ones(n - 1)),
    "glued_wilkinson_1e-3": lambda n: glued_wilkinson(n, 1e-3),
    "glued_wilkinson_1e-6": lambda n: glued_wilkinson(n, 1e-6),
    "clement": lambda n: (0 * ones(n), (index(n)[1:] * (n - index(n)[1:])).sqrt()),
    "one_two_one": lambda n: (2 * ones(n), -ones(n - 1)),
    "legendre": lambda n: (0 * ones(n), index(n)[1:] / (4 * index(n)[1:] ** 2 - 1).sqrt()),
    "laguerre": lambda n: (2 * index(n) + 1, index(n)[1:]),
    "hermite": lambda n: (0 * ones(n), (index(n)[1:] / 2).sqrt()),
    "godunov": lambda n: (0 * ones(n), ones(n - 1).masked_fill(index(n - 1) % 2 == 1, 2.0**-16)),
    "weakly_coupled_ones": lambda n: (ones(n), 1e-6 * ones(n - 1)),
    "graded_down": lambda n: graded(n, 30),
    "graded_up": lambda n: tuple(part.flip(0) for part in graded(n, 30)),
}


def from_tridiagonal(d, e):
    return torch.diag(d) + torch.diag(e, 1) + torch.diag(e, -1)


def arrowhead(n, tip):
    a = torch.diag(1 + 1e-4 * index(n))
    a[tip, :] = a[:, tip] = 1
    return a


def hadamard(n):
    """Sylvester's matrix, an involution, cut to size where n is no power of two."""
    h = ones(1)[None]
    while len(h) < n:
        h = torch.kron(torch.tensor([[1, 1], [1, -1]], dtype=F64) / math.sqrt(2), h)
    return h[:n, :n]


def signed_swaps(n):
    order = torch.randperm(n, generator=seeded(n))
    a = eye(n)
    for k, (i, j) in enumerate(order[: n // 2 * 2].view(-1, 2).tolist()):
        a[i, i] = a[j, j] = 0
        a[i, j] = a[j, i] = (-1) ** k
    return a


def laplacian(edges):
    edges = (edges | edges.T).fill_diagonal_(False).to(F64)
    return torch.diag(edges.sum(0)) - edges


def gaps(n):
    return (index(n)[:, None] - index(n)).abs()


def grid_edges(n):
    width = math.isqrt(n)
    row = index(n) // width
    return (gaps(n) == width) | ((gaps(n) == 1) & (row[:, None] == row))


def pairwise(function, n):
    return function(index(n)[:, None] + 1, index(n) + 1)


def scaled_both_sides(a, scales):
    return a * torch.outer(scales, scales)


def rosser(n):
    """Rosser's test matrix (a double, a close triple, a zero and a tiny eigenvalue), repeated."""
    block = torch.tensor(
        [
            [611, 196, -192, 407, -8, -52, -49, 29],
            [196, 899, 113, -192, -71, -43, -8, -44],
            [-192, 113, 899, 196, 61, 49, 8, 52],
            [407, -192, 196, 611, 8, 44, 59, -23],
            [-8, -71, 61, 8, 411, -599, 208, 208],
            [-52, -43, 49, 44, -599, 411, 208, 208],
            [-49, -8, 8, 59, 208, 208, 99, -911],
            [29, -44, 52, -23, 208, 208, -911, 99],
        ],
        dtype=F64,
    )
    return torch.kron(eye(math.ceil(n / 8)), block)[:n, :n]


HARD = {
    **{name: lambda n, make=make: from_tridiagonal(*make(n)) for name, make in TRIDIAGONAL.items()},
    "hilbert": lambda n: pairwise(lambda i, j: 1 / (i + j - 1), n),
    "frank": lambda n: pairwise(lambda i, j: n + 1 - torch.maximum(i, j), n),
    "lehmer": lambda n: pairwise(lambda i, j: torch.minimum(i, j) / torch.maximum(i, j), n),
    "moler": lambda n: pairwise(torch.minimum, n) - 2 + 2 * eye(n),
    "ris": lambda n: pairwise(lambda i, j: 0.5 / (n - i - j + 1.5), n),
    "fiedler": gaps,
    "prolate": lambda n: torch.sinc(gaps(n) / 2) / 2,
    "kac_murdock_szego": lambda n: 0.99 ** gaps(n),
    "gaussian_kernel": lambda n: torch.exp(-((gaps(n) / 4) ** 2)),
    "rosser": rosser,
    "arrowhead_first": lambda n: arrowhead(n, 0),
    "arrowhead_last": lambda n: arrowhead(n, -1),
    "all_ones": lambda n: ones(n).outer(ones(n)),
    "pei": lambda n: 1 + 1e-4 * eye(n),
    "single_entry": lambda n: eye(n)[-1].outer(eye(n)[-1]),
    "hadamard": hadamard,
    "sine_transform": lambda n: (
        pairwise(lambda i, j: torch.sin(i * j * math.pi / (n + 1)), n) * math.sqrt(2 / (n + 1))
    ),
    "exchange": lambda n: eye(n).flip(0),
    "reflector": lambda n: eye(n) - 2 / n,
    "signed_swaps": signed_swaps,
    "signed_swaps_with_noise": lambda n: signed_swaps(n) + 1e-4 * noise(n),
    "identity_with_noise_1e-7": lambda n: eye(n) + 1e-7 * noise(n),
    "identity_with_noise_1e-4": lambda n: eye(n) + 1e-4 * noise(n),
    "diagonal_with_noise_1e-22": lambda n: torch.diag(index(n) + 1) + 1e-22 * noise(n),
    "dense_graded_down": lambda n: scaled_both_sides(noise(n), graded(n, 12)[0]),
    "dense_graded_up": lambda n: scaled_both_sides(noise(n), graded(n, 12)[0].flip(0)),
    "one_huge_entry": lambda n: noise(n) + 1e8 * eye(n)[n // 2].outer(eye(n)[n // 2]),
    "involution_with_an_outlier": lambda n: rotated(
        ((-1) ** index(n)).masked_fill(index(n) == 0, 0.5)
    ),
    "projector": lambda n: rotated((index(n) < n / 4).to(F64)),
    "cycle_laplacian": lambda n: laplacian((gaps(n) == 1) | (gaps(n) == n - 1)),
    "star_laplacian": lambda n: laplacian((index(n) == 0).expand(n, n)),
    "complete_laplacian": lambda n: n * eye(n) - 1,
    "grid_laplacian": lambda n: laplacian(grid_edges(n)),
    "random_graph_laplacian": lambda n: laplacian(torch.rand(n, n, generator=seeded(n)) < 1 / n),
    "bipartite": lambda n: pairwise(lambda i, j: (i + j) % 2, n),
}


def circulant_signs(n):
    """Flat, so that its 1-norm dwarfs its eigenvalues. The vector of ones has one near 0."""
    generator, distance = seeded(n), torch.minimum(gaps(n), n - gaps(n)).long()
    while True:
        signs = torch.randn(n, dtype=F64, generator=generator).sign()[distance]
        if signs[0].sum().abs() <= 2 and torch.fft.fft(signs[0]).abs().max() < 2.8 * math.sqrt(n):
            return signs


def stagnating(n):
    """Each panel of a reduction adds under half an fp16 ulp to every entry of the last block.

    It is a chain beside that block's vector of ones, each link turned slightly towards that vector.
    """
    k, m = n // 3, n - n // 3
    small = torch.block_diag(from_tridiagonal(0 * ones(k), 1.6 * m**0.5 * ones(k - 1)), eye(1) * 0)
    turn = torch.linalg.matrix_exp(torch.tensor([[0, -0.01], [0.01, 0]], dtype=F64))
    for j in range(k - 1, 0, -1):
        small[[j, k]] = turn @ small[[j, k]]
        small[:, [j, k]] = small[:, [j, k]] @ turn.T
    last = circulant_signs(m) * (1 + 2**-7) + (small[k, k] / m * 1024).round() / 1024
    a = torch.block_diag(small[:k, :k], last)
    a[k:, :k] = small[k, :k] / m**0.5
    return a.tril() + a.tril(-1).T


# Their roundings to fp16 all go one way, and take the residual beyond the problem's gate.
AGAINST_FP16 = {
    "constant": lambda n: 1.00048 * ones(n).outer(ones(n)),
    "shifted_signs": lambda n: circulant_signs(n) * (1 + 2**-10) + 0.00048,
    "stagnating": stagnating,
}


def hard_batch(n, names=HARD):
    return torch.stack([HARD[name](n) for name in names]).float()


def hard_tridiagonals(n):
    diagonals, off_diagonals = zip(*(make(n) for make in TRIDIAGONAL.values()), strict=True)
    return torch.stack(diagonals).float(), torch.stack(off_diagonals).float()


def lower_only(a):
    return a.masked_fill(torch.ones_like(a[0], dtype=torch.bool).triu(1), torch.nan)


def errors(a, values, q):
    """Each matrix's residual and loss of orthogonality, in units of max(n, 32)·2⁻²³."""
    a, values, q = a.double(), values.double(), q.double()
    n = a.shape[-1]
    unit = max(n, 32) * 2.0**-23
    size = torch.linalg.matrix_norm(a, 1).clamp_min(1e-300)
    residual = torch.linalg.matrix_norm(a @ q - q * values[..., None, :], 1) / size
    orthogonality = torch.linalg.matrix_norm(q.mT @ q - eye(n).to(a.device), 1)
    return residual / unit, orthogonality / unit


def product_less(x, y, near):
    """x·y − near, for entries up to 1. A plain fp64 product would err by up to n epsilons."""
    rounder = 1.5 * 2.0**33 * (1 + 1j if x.is_complex() else 1)  # to multiples of 2⁻¹⁹
    x_high, y_high = x + rounder - rounder, y + rounder - rounder
    return (x_high @ y_high - near) + x_high @ (y - y_high) + (x - x_high) @ y


def frobenius_errors(a, values, q):
    """Each matrix's ‖AQ − QL‖/‖A‖ and ‖QᴴQ − I‖/√n, in epsilons of its type."""
    n, epsilon = a.shape[-1], torch.finfo(a.dtype).eps
    a, q = (x.to(torch.promote_types(x.dtype, F64)) for x in (a, q))
    scales = (-a.abs().amax((-2, -1), keepdim=True).frexp().exponent).clamp(max=1000)
    a, values = a * scales.double().exp2(), values[..., None, :] * scales.double().exp2()
    norm = torch.linalg.matrix_norm
    residual = norm(product_less(a, q, q * values)) / norm(a).clamp_min(1e-300)
    defect = norm(product_less(q.mH, q, eye(n).to(q.device)))
    return residual / epsilon, defect / math.sqrt(n) / epsilon


def with_phases(a):
    """A Hermitian matrix with the eigenvalues of real symmetric `a`."""
    phases = torch.exp(1j * index(a.shape[-1]) ** 2).to(a.device)
    lower = (a * phases[:, None] * phases.conj()).tril(-1)
    return lower + lower.mH + torch.diag_embed(a.diagonal(0, -2, -1))


def covariances(batch, n, dtype=torch.float32, device="cpu"):
    """Of n random mixtures of 2n sources, of which the k-th has variance 1/k."""
    generator = torch.Generator(device).manual_seed(batch + n)
    x = torch.randn(batch, n, 2 * n, dtype=dtype, device=device, generator=generator)
    x *= torch.arange(1, 2 * n + 1, device=device).rsqrt()
    a = x @ x.mH
    return (a + a.mH) / 2
