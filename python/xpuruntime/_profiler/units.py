"""Numbers and names, as people read them."""

NANOSECONDS_IN_MS = 1e6


def time_unit(ms: float) -> tuple[str, float]:
    """Returns the unit that suits a time, and how many milliseconds it is."""
    return ("µs", 1e-3) if ms < 1 else ("ms", 1.0) if ms < 1000 else ("s", 1e3)


def format_time(ms: float) -> str:
    name, unit = time_unit(ms)
    return f"{ms / unit:.4g} {name}"


def one_line(name: str, longest: int = 60) -> str:
    """Returns a name with its line breaks and other control characters spelled out, cut to fit."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in name[: longest + 1])
    return text if len(text) <= longest else text[: longest - 1] + "…"
