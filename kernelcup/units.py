"""How times, ratios and the like are written, in the terminal, on pages and in plots alike."""


def format_time(seconds: float) -> str:
    """Three significant digits, in the unit that fits."""
    seconds = float(f"{seconds:.3g}")
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def format_ratio(ratio: float) -> str:
    if ratio < 0.1:  # A starter can be hundreds of times slower than the baseline.
        return f"{ratio:#.2g}×"
    return f"{ratio:.{0 if ratio >= 100 else 1 if ratio >= 10 else 2}f}×"


def format_margin(value: float, high: float) -> str:
    """The half-width of an interval around `value`, as a share of it."""
    percent = 100 * (high / value - 1)
    return f"±{percent:.{0 if percent >= 10 else 1}f}%"


def format_moment(timestamp: str) -> str:
    """To the minute."""
    return timestamp[:16].replace("T", " ")


def format_compute_units(count: int, device_type: str, arch: str) -> str:
    is_nvidia = arch.startswith("sm_")
    return f"{count} {'cores' if device_type == 'cpu' else 'SMs' if is_nvidia else 'CUs'}"
