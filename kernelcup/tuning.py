"""What a submission imports to declare its tunable parameters. `kernelcup tune` searches them.

TUNED = {}  # tune writes its winners here
tiles = Space("tiles", TUNED, block=[256, 128, 512], warps=[4, 8],
              where=lambda block, warps: block >= 32 * warps)

def custom_kernel(data):
    setting = tiles.choose(*data.shape)  # setting.block, setting.warps
"""

import functools
import inspect
import math
import os
import platform
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

__all__ = ["Space", "Table", "remembered"]

Setting = dict[str, Any]
Table = Mapping[str, Mapping[str, Setting]]
"""Settings by device, and then by the space's name and the key."""

MAX_SETTINGS = 100_000
_MAX_REMEMBERED = 4096
_Chosen = TypeVar("_Chosen")


class Space:
    """Each keyword lists a parameter's values, the default first.

    `where` takes any of the parameters by name, and says whether a setting is legal.
    """

    # The tuner puts a function here, which then answers every `choose`.
    _tuner: ClassVar[Callable[["Space", str, Setting], Setting] | None] = None

    def __init__(
        self,
        name: str,
        table: Table,
        /,
        *,
        where: Callable[..., object] = lambda: True,
        **values: Iterable[int | float | str | bool | None],
    ) -> None:
        self.name, self.table = name, table
        self.values = {key: self._listed(key, listed) for key, listed in values.items()}
        self._where, self._where_takes = where, list(inspect.signature(where).parameters)
        self._chosen: dict[tuple[Any, ...], SimpleNamespace] = {}
        if not values:
            raise ValueError(f"the space {name!r} has no parameters")
        if (size := math.prod(map(len, self.values.values()))) > MAX_SETTINGS:
            counts = ", ".join(f"{key} {len(listed)}" for key, listed in self.values.items())
            raise ValueError(
                f"the space {name!r} has {size:,} settings, over the limit of {MAX_SETTINGS:,} "
                f"(values: {counts})"
            )
        self._refuse_unknown(self._where_takes, "where")

    def choose(self, *key: int | str | bool, **defaults: Any) -> SimpleNamespace:
        """The tuned setting for this device and key, or else the defaults.

        The key is whatever the best setting depends on, such as the shape. Keywords replace the
        space's own defaults for this key.
        """
        if Space._tuner:
            return SimpleNamespace(**Space._tuner(self, self._label(key), self._default(defaults)))
        if (chosen := self._chosen.get(memo := (key, *defaults.items()))) is None:
            if len(self._chosen) >= _MAX_REMEMBERED:
                self._chosen.clear()
            tuned = self.table.get(device_label(), {}).get(self._label(key))
            # An entry written before the space was edited may no longer belong to it.
            setting = tuned if tuned and self._holds(tuned) else self._default(defaults)
            chosen = self._chosen[memo] = SimpleNamespace(**setting)
        return chosen

    def allows(self, setting: Setting) -> bool:
        return bool(self._where(**{name: setting[name] for name in self._where_takes}))

    def _holds(self, setting: Setting) -> bool:
        listed = setting.keys() == self.values.keys()
        listed = listed and all(setting[name] in self.values[name] for name in setting)
        return listed and self.allows(setting)

    def _label(self, key: tuple[Any, ...]) -> str:
        return " ".join(map(str, (self.name, *key)))

    def _default(self, defaults: Setting) -> Setting:
        self._refuse_unknown(defaults, "choose")
        return {name: listed[0] for name, listed in self.values.items()} | defaults

    def _refuse_unknown(self, names: Iterable[str], user: str) -> None:
        for name in names:
            if name not in self.values:
                raise ValueError(f"{user} names {name!r}, which the space {self.name!r} lacks")

    def _listed(self, key: str, values: Iterable[Any]) -> list[Any]:
        where = f"{key!r} in the space {self.name!r}"
        if not isinstance(values, list | tuple | range):
            raise ValueError(f"{where} must be a list of values")
        if not values or values[MAX_SETTINGS:]:
            raise ValueError(f"{where} must have from 1 to {MAX_SETTINGS:,} values")
        for value in values:
            finite = type(value) is float and math.isfinite(value)
            if not (finite or value is None or type(value) in (int, str, bool)):
                raise ValueError(f"{where} holds {value!r}; give numbers, strings or booleans")
        return list(dict.fromkeys(values))


def remembered(choose: Callable[..., _Chosen]) -> Callable[..., _Chosen]:
    """Caches a function that calls `choose`, except under the tuner, which must see every call."""
    cached = functools.lru_cache(_MAX_REMEMBERED)(choose)
    return lambda *key: choose(*key) if Space._tuner else cached(*key)


@functools.cache
def device_label() -> str:
    """The architecture and the count of multiprocessors, as a table names a device."""
    import torch

    if not torch.cuda.is_available():
        return platform.machine()
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    arch = f"sm_{card.major}{card.minor}"
    target = os.environ.get("KERNELCUP_TARGET", "").strip().lower() or arch
    label = f"{arch} x{card.multi_processor_count}"
    return label if target == arch else f"{label} as {target}"
