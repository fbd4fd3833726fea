"""What the tools wrap a submission's `custom_kernel` in. All of this runs in the runner."""

import copy
import itertools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kernelcup import records
from kernelcup.runner import loader
from kernelcup.tools import timeline
from kernelcup.tools.steering import Ordered
from kernelcup.tuning import Setting, Space, device_label

Kernel = Callable[[Any], Any]


def load(path: str) -> Kernel:
    return loader.load_kernel(Path(path).absolute(), hide_library=False, snapshot=None)


def tuned(kernel: Kernel) -> Kernel:
    """Runs under the order's setting; with none, answers with the first space that it asks."""

    def obey(ordered: Ordered) -> tuple[str, Any]:
        if setting := ordered.order.get("setting"):
            wanted = ordered.order["label"]
            Space._tuner = lambda space, label, default: setting if label == wanted else default
            return "", kernel(ordered.data)
        return json.dumps(_space_asked(kernel, ordered.data)), None

    return obey


class _Asked(BaseException):
    """Ends a call at its `choose`: the default setting may be one that crashes."""


def _space_asked(kernel: Kernel, data: Any) -> dict[str, Any] | None:
    def interrupt(space: Space, label: str, default: Setting) -> Setting:
        raise _Asked(space, label, default)

    Space._tuner = interrupt
    try:
        kernel(data)
    except _Asked as asked:
        space, label, default = asked.args
    else:
        return None
    settings = itertools.product(*space.values.values())
    legal = (space.allows(dict(zip(space.values, each, strict=True))) for each in settings)
    return {
        "device": device_label(),
        "label": label,
        "values": space.values,
        "default": default,
        "legal": "".join("01"[allowed] for allowed in legal),
    }


def traced(kernel: Kernel) -> Kernel:
    """On a `trace` order, answers with the call's timeline, and saves the trace if told where."""

    def obey(ordered: Ordered) -> tuple[str, Any]:
        if "trace" not in ordered.order:
            return "", kernel(ordered.data)
        on_gpu, kept = torch.cuda.is_available(), ordered.order["trace"]
        kinds = torch.profiler.ProfilerActivity
        # Recording the host's operators slows its launches, and so widens the gaps.
        activities = [kinds.CUDA] * on_gpu + [kinds.CPU] * (bool(kept) or not on_gpu)
        with torch.profiler.profile(activities=activities) as profiler:
            if on_gpu:
                torch.cuda._sleep(timeline.LEAD_CYCLES)
            kernel(ordered.data)
            if on_gpu:
                torch.cuda.synchronize()
        with tempfile.NamedTemporaryFile(suffix=".json") as temporary:
            path = Path(kept or temporary.name)
            profiler.export_chrome_trace(str(path))
            events = json.loads(path.read_bytes())["traceEvents"]
        return json.dumps(records.to_json(timeline.summarise(events, on_gpu))), None

    return obey


def counted(kernel: Kernel) -> Kernel:
    """For Nsight Compute, which is to see one call, after another has compiled everything."""

    def call(data: Any) -> Any:
        kernel(copy.deepcopy(data))
        torch.cuda.synchronize()
        with torch.cuda.profiler.profile():
            output = kernel(data)
            torch.cuda.synchronize()
        return output

    return call


def fenced(kernel: Kernel) -> Kernel:
    """The judge packs all inputs into one allocation, where an overrun would go unseen."""
    return lambda data: kernel(copy.deepcopy(data))
