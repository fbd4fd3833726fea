#!POPCORN leaderboard sdpa
"""Our SDPA entry with its prefill and decode plans laid open, for `kernelcup tune`.

The defaults are the library's own plans, so the column `vs default` shows what they leave.
"""

from kernelcup.kernels import sdpa
from kernelcup.kernels.attention import decode, packed, prefill, routing, tuning
from kernelcup.kernels.attention.call import Call, Launcher
from kernelcup.kernels.attention.tiles import padded_dim
from kernelcup.tuning import Space
from task import input_t, output_t

TUNED = {}

_SECTIONS = [16 << 20, 4 << 20, 8 << 20, 32 << 20]
PREFILL = {
    64: Space("prefill", TUNED, stages=[6, 4, 3], cluster=[2, 1], section_bytes=_SECTIONS),
    128: Space("prefill", TUNED, stages=[3, 2], cluster=[2, 1], section_bytes=_SECTIONS),
}
DECODE = Space(
    "decode",
    TUNED,
    warps=[4, 8, 2],
    stages=[2, 3, 4],
    blocks_per_sm=[2, 1, 4, 8],
    evict_first=[True, False],
    where=lambda warps, stages: warps * stages <= 24,
)
_launchers: dict[object, Launcher] = {}


def custom_kernel(data: input_t) -> output_t:
    q, k, v, mask, kv_lengths, causal = data
    call = Call(q, k, v, mask, kv_lengths, causal, None)
    key = (*q.shape, *k.shape[1:3], q.dtype, causal, mask is not None, kv_lengths is not None)
    tunable = q.is_cuda and not packed.can_pack(call)
    if tunable and decode.can_decode(call):
        own = tuning.DECODE if kv_lengths is None else tuning.RAGGED_DECODE
        space, plan = DECODE, decode.plan_decode
    elif tunable and q.shape[1] >= routing.MIN_PREFILL_QUERIES and prefill.can_prefill(call):
        own = tuning.PREFILL[dim := padded_dim(q.shape[3])]
        space, plan = PREFILL[dim], prefill.plan_prefill
    else:
        return sdpa(q, k, v, mask=mask, kv_lengths=kv_lengths, causal=causal)
    setting = vars(space.choose(*key, **vars(own)))
    planned = (key, q.stride(), k.stride(), v.stride(), *setting.values())
    if planned not in _launchers:
        _launchers[planned] = plan(call, type(own)(**setting))
    return _launchers[planned](call)
