"""Attention as operators that torch.compile does not look inside.

Choosing a kernel and cutting the batch into chunks both branch on the batch size, which the
compiler cannot do when that size depends on data. Inside an operator the size is a plain number.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kernelcup.kernels.attention.call import Call
from kernelcup.kernels.attention.routing import attend


@contextlib.contextmanager
def _seeded(seed: Tensor | None, device: torch.device) -> Iterator[None]:
    """Lets the backward pass draw the same dropout as the forward pass did."""
    if seed is None:
        yield
        return
    on_cpu = device.type == "cpu"
    generator = torch.default_generator if on_cpu else torch.cuda.default_generators[device.index]
    state = generator.get_state()
    generator.manual_seed(int(seed))
    try:
        yield
    finally:
        generator.set_state(state)


@contextlib.contextmanager
def _recording(call: Call) -> Iterator[Call]:
    """The call on leaves that autograd follows, although it is switched off inside an operator."""
    keys = torch._C.DispatchKey
    with (
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        q, k, v = (x.detach().requires_grad_() for x in call[:3])
        yield call._replace(q=q, k=k, v=v, needs_grad=True)


@torch.library.custom_op("kernelcup::sdpa", mutates_args=())
def sdpa_operator(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    kv_lengths: Tensor | None,
    seed: Tensor | None,
    causal: bool,
    scale: float | None,
    dropout_p: float,
) -> Tensor:
    call = Call(q, k, v, mask, kv_lengths, causal, scale, dropout_p)
    if not dropout_p:
        return attend(call)
    # Recorded as in the backward pass, since torch's choice of back end, and with it the
    # random numbers, can depend on whether gradients are wanted.
    with _seeded(seed, q.device), _recording(call) as leaves:
        return attend(leaves).detach()


@torch.library.custom_op("kernelcup::sdpa_backward", mutates_args=())
def _backward_operator(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    kv_lengths: Tensor | None,
    seed: Tensor | None,
    causal: bool,
    scale: float | None,
    dropout_p: float,
) -> tuple[Tensor, Tensor, Tensor]:
    call = Call(q, k, v, mask, kv_lengths, causal, scale, dropout_p)
    with _seeded(seed, q.device), _recording(call) as leaves:
        dq, dk, dv = torch.autograd.grad(attend(leaves), leaves[:3], grad)
    return dq.contiguous(), dk.contiguous(), dv.contiguous()


@sdpa_operator.register_fake
def _output_shape(q: Tensor, *_: Any) -> Tensor:
    return q.new_empty(q.shape)


@_backward_operator.register_fake
def _gradient_shapes(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.options = inputs[6:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward_operator(grad, *ctx.saved_tensors, *ctx.options), *[None] * 6


sdpa_operator.register_autograd(_backward, setup_context=_save)
