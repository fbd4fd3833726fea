"""Whatever a runner sends, the judge answers with a verdict: no crash, hang or large allocation."""

import contextlib
import json
import mmap
import os
import socket
import struct
import time

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelcup.judge import output
from kernelcup.judge.collector import Collector
from kernelcup.judge.verdict import Failure
from kernelcup.runner import layout, memory
from kernelcup.runner.channel import Channel, ChannelClosed, MessageTooLong
from kernelcup.runner.memory import Buffer

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
SIZE, MAX_BYTES = 2048, 1 << 20
BUFFERS = {"cpu": Buffer.over(torch.zeros(4 * SIZE, dtype=torch.uint8))}

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
extents = st.sampled_from([0, 1, 2, 3, 512, 2048, -1, 2**31, 2**40, 2**63, 1.0, True, None])
dtypes = st.sampled_from(["float32", "bool", "float8_e4m3fn", "qint8", "Tensor", "save", ""])
tensors = st.integers(0, 3).flatmap(
    lambda rank: st.tuples(
        st.sampled_from(["cpu", "cpu", "cuda", "meta"]),
        extents,
        dtypes,
        st.lists(extents, min_size=rank, max_size=rank),
        st.lists(extents, min_size=rank, max_size=rank + 1),
    )
)
pieces = st.tuples(
    st.sampled_from(["cpu", "cpu", "cpu", "cuda"]),
    extents,
    st.sampled_from(["output", "output", "output", "input", "signals", "0" * 128]),
    extents,
).map(list)
keys = st.sampled_from(["tensor", "tuple", "list", "dict", "cpu", "cuda"])
documents = st.recursive(
    scalars | tensors.map(lambda slot: {"tensor": list(slot)}),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=8,
)


def read(document):
    return output.OutputReader(BUFFERS, {"cpu": SIZE}, MAX_BYTES).read(document)


def read_pieces(document):
    return output.read_pieces(document, {"cpu"})


@seeded
@given(documents)
def test_any_document_gives_a_value_or_a_verdict(document):
    for reader in (read, output.read_sizes, read_pieces):
        try:
            reader(document)
        except Failure as failure:
            assert failure.status in ("rejected", "wrong")


@settings(seeded, max_examples=1000)
@given(tensors)
def test_an_accepted_tensor_lies_inside_the_output(slot):
    with contextlib.suppress(Failure):
        tensor = read({"tensor": list(slot)})
        assert tensor.nbytes <= MAX_BYTES
        if tensor.numel():
            last = tensor[(-1,) * tensor.dim()].data_ptr() + tensor.itemsize
            assert BUFFERS["cpu"].address <= tensor.data_ptr() < last
            assert last <= BUFFERS["cpu"].address + SIZE


@settings(seeded, max_examples=1000)
@given(st.lists(pieces, max_size=2))
def test_the_judge_copies_no_byte_from_outside_the_shared_buffers(document):
    content = torch.full((3 * SIZE,), 255, dtype=torch.uint8)
    content[SIZE:-SIZE] = 1
    collector = Collector({"input": {}, "output": {"cpu": Buffer.over(content[SIZE:-SIZE])}})
    try:
        accepted = read_pieces(document)
        collector.collect(accepted)
    except Failure as failure:
        assert failure.status == "rejected"
    else:
        copied = sum(int(buffer.content.sum()) for buffer in collector.own_copy.values())
        assert copied == sum(piece.size for piece in accepted)


@pytest.mark.parametrize("source", ["", "ab", "g" * 128, "0" * 127, "0" * 130, "0" * 128 + "\n"])
def test_only_a_whole_handle_reaches_the_driver(source):
    assert output.read_pieces([["cuda", 1, "0" * 128, 0]], {"cuda"})
    with pytest.raises(Failure, match="impossible place"):
        output.read_pieces([["cuda", 1, source, 0]], {"cuda"})


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("dtype", output._DTYPES)
def test_every_accepted_dtype_can_be_built(dtype):
    assert read({"tensor": ["cpu", 0, dtype, [2], [1]]}).shape == (2,)


@seeded
@given(
    shape=st.lists(st.integers(0, 4), max_size=3),
    dtype=st.sampled_from([torch.float32, torch.int64, torch.bfloat16, torch.float8_e4m3fn]),
    twist=st.sampled_from(
        [
            lambda t: t,
            lambda t: t.permute(*reversed(range(t.dim()))) if t.dim() else t,
            lambda t: t[..., 1::2] if t.dim() else t,
            lambda t: t.expand(2, *t.shape),
        ]
    ),
)
def test_tensors_cross_both_ways_with_their_strides(shape, dtype, twist):
    sent = twist(torch.arange(torch.Size(shape).numel()).reshape(shape).float().to(dtype))
    structure, parcel = layout.pack_input([sent])
    parcel.write(BUFFERS)
    (as_input,) = layout.unpack_input(structure, BUFFERS)
    described = json.loads(json.dumps(layout.describe_output((sent,), parcel.add)))
    (as_output,) = read(described)
    for received in (as_input, as_output):
        assert received.dtype == dtype
        assert torch.equal(received.float(), sent.float())
        assert received.stride() == sent.stride() or not sent.numel()


@pytest.mark.parametrize(
    "message",
    [b"", b"\xff", b"[]", b"[" * 500_000, b'{"a": ' + b"9" * 500_000 + b"}"],
    ids=["empty", "binary", "list", "deep", "long number"],
)
def test_a_malformed_message_is_rejected(message):
    with pytest.raises(Failure, match="tampered"):
        output.parse_reply(message)


def test_deep_wide_and_inflated_outputs_are_refused():
    deep = None
    for _ in range(200):
        deep = {"list": [deep]}
    inflated = {"tensor": ["cpu", 0, "float32", [2**20, 2**20], [0, 0]]}
    unhashable = {"dict": [{"list": [{"list": []}]}, {"list": [1]}]}
    for document in (deep, {"list": [0] * 100_000}, inflated, unhashable):
        with pytest.raises(Failure):
            read(document)


@seeded
@given(st.lists(st.binary(max_size=40) | st.integers(0, 99).map(struct.Struct("<I").pack)))
def test_any_bytes_end_in_messages_within_the_limit_or_an_error(chunks):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"".join(chunks))
        theirs.close()
        channel = Channel(ours, max_bytes=64)
        with pytest.raises((ChannelClosed, MessageTooLong)):
            while True:
                assert len(channel.receive()) <= 64


def test_a_runner_cannot_take_pages_from_under_the_judge():
    descriptor, size = memory.allocate("cpu", 1)
    with mmap.mmap(descriptor, size) as theirs:
        memory.keep_pages(descriptor)
        theirs[0] = 1
        with pytest.raises(PermissionError):
            theirs.madvise(mmap.MADV_REMOVE)
        with pytest.raises(PermissionError):
            os.ftruncate(descriptor, 0)
    os.close(descriptor)


def test_a_peer_that_stalls_meets_the_deadline():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel = Channel(ours, max_bytes=64)
        theirs.sendall(struct.pack("<I", 4) + b"ha")
        with pytest.raises(TimeoutError):
            channel.receive(time.monotonic() + 0.01)
        with pytest.raises(TimeoutError):
            channel.send(bytes(1 << 23), time.monotonic() + 0.01)
        theirs.sendall(b"lf")
        assert channel.receive() == b"half"
