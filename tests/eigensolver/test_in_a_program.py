"""eigh disturbs no program that it is called from, and works wherever that calls it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from kernelcup.kernels import eigh, eigh_many, eigvalsh
from kernelcup.kernels.eigensolver import launches, syevd
from tests.eigensolver.hard_matrices import covariances, errors
from tests.emulator import H100

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script")


def assert_accurate(a, answer, precision="high"):
    assert torch.maximum(*errors(a, *answer)).max() < (5 if precision == "high" else 100)


@pytest.mark.parametrize(("n", "precision"), [(200, "high"), (257, "fast")])
def test_a_replay_gives_the_bits_of_a_first_call(kernel_device, monkeypatch, n, precision):
    monkeypatch.setattr(launches, "_recordings", {})
    a = covariances(1, n, device=kernel_device)
    first = syevd.solve(a, precision)
    (recording,) = launches._recordings.values()
    replayed = syevd.solve(2 * a, precision)
    assert [*launches._recordings.values()] == [recording]
    assert torch.equal(replayed[0], 2 * first[0]) and torch.equal(replayed[1], first[1])


@pytest.mark.parametrize(
    "kernel_device", [{"gpu": H100._replace(sm_count=8, max_cluster=1)}], indirect=True
)
def test_a_stream_without_clusters(kernel_device):
    a = covariances(1, 520, device=kernel_device)
    exact = torch.linalg.eigvalsh(a.double())
    assert (eigvalsh(a, precision="fast") - exact).abs().max() < 1e-4 * exact.max()


@pytest.mark.gpu
def test_beside_a_thread_that_draws_random_numbers_and_synchronises():
    stop = threading.Event()

    def draw():
        while not stop.wait(1e-4):
            torch.randn(1000, device="cuda")
            torch.cuda.synchronize()

    with ThreadPoolExecutor() as pool:
        drawing = pool.submit(draw)
        try:
            for batch in range(20, 26):
                a = covariances(batch, 100, device="cuda")
                assert_accurate(a, [eigh(a) for _ in range(3)][-1])
        finally:
            stop.set()
        drawing.result()


@pytest.mark.gpu
@pytest.mark.parametrize("own_streams", [True, False])
def test_six_threads(own_streams):
    calls = [(100, "high"), (352, "fast"), (1100, "high")]
    inputs = [covariances(4, n, device="cuda") for n, _ in calls]
    expected = [eigh(a, precision=p) for a, (_, p) in zip(inputs, calls, strict=True)]
    torch.cuda.synchronize()

    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else None):
            for a, (_, precision), (values, q) in [*zip(inputs, calls, expected, strict=True)] * 4:
                answer = eigh(a * 2**thread, precision=precision)
                assert torch.equal(answer[0], values * 2**thread) and torch.equal(answer[1], q)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


@pytest.mark.gpu
def test_no_gpu_memory_is_kept():
    a = covariances(7, 300, device="cuda")
    before = torch.cuda.memory_allocated()
    for precision in ("high", "fast") * 3:
        eigh(a, precision=precision)
    assert torch.cuda.memory_allocated() == before


@pytest.mark.gpu
def test_a_step_compiled_for_cuda_graphs():
    def step(a):
        return eigh(a)[0] + eigh(2 * a)[0] + eigvalsh(a.double())

    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    for scale in range(1, 5):
        a = covariances(8, 100, device="cuda") * scale
        torch.testing.assert_close(compiled(a), step(a))


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "precision"), [(100, "high"), (300, "fast"), (1100, "high")])
def test_the_caller_may_capture_it(n, precision):
    a = covariances(3, n, device="cuda")
    static = torch.zeros_like(a)
    eigh(static, precision=precision)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        answers = [eigh(static, precision=precision) for _ in range(2)]
    static.copy_(a)
    graph.replay()
    for answer in answers:
        assert_accurate(a, answer)


@pytest.mark.gpu
def test_on_part_of_a_card(green_context):
    for batch, n in [(1, 176), (70, 512), (1, 1024), (20, 1024), (2, 2048), (1, 4200)]:
        a = covariances(batch, n, device="cuda")
        for precision in ("high", "fast"):
            assert_accurate(a, eigh(a, precision=precision), precision)
    factors = [covariances(1, n, device="cuda") for n in (100, 1100)]
    for a, answer in zip(factors, eigh_many(factors), strict=True):
        assert_accurate(a, answer)
