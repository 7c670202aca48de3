"""Units of time, and settings that state a sample time."""

import math
import re

from plant2c.data.table import plain, split_unit

DAY = 86400.0

_WORDS = {
    1e-9: "ns nanos nsec nanosecond",
    1e-6: "us μs usec micros microsecond 微秒",
    1e-3: "ms msec millis millisecond 毫秒 ミリ秒",
    1.0: "s sec second 秒",
    60.0: "min minute 分",
    3600.0: "h hr hour",
    DAY: "d day",
}
SECONDS_IN = {
    word + plural: scale for scale, words in _WORDS.items() for word in words.split() for plural in ("", "s")
}
del SECONDS_IN["ss"], SECONDS_IN["ds"], SECONDS_IN["hs"]

_PERIOD = re.compile(r"(?:sampl(?:e|ing)|scan|log(?:ging)?|time)(?:interval|period|step)|sampl(?:e|ing)time|"
                     r"delta[xt]|x?increment|xincr|tinterval|dt|ts")  # fmt: skip
_RATE = re.compile(r"(?:sampl(?:e|ing)|scan)(?:rate|freq(?:uency)?)|fs")
_VAGUE = ("interval", "period", "rate")  # these count only with a unit
_HERTZ = re.compile(r"(?P<prefix>[kKMG]?)(?:Hz|hz|Sa?/s|[Ss]amples/s(?:ec)?|SPS|sps)")
_PREFIXES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_QUANTITY = re.compile(r"\+?(\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?) ?([^\W\d][\w/]*)?(?:\s.*)?")


def letters_of(text: str) -> str:
    """Without case, spacing or punctuation."""
    return re.sub(r"\W", "", plain(text))


def stated_period(setting: str, value: str) -> float | None:
    """The sample time in seconds, if the setting gives that or the sample rate."""
    name, unit = split_unit(setting.rstrip(":= "))
    name = letters_of(name)
    quantity = _QUANTITY.fullmatch(value.strip())
    if not quantity or re.fullmatch(r"[1-9]\d*,\d{3}", quantity[1]):  # 1,000 could be one or a thousand
        return None
    amount = float(quantity[1].replace(",", "."))
    unit = unit or quantity[2] or ""
    if not 0 < amount < math.inf:
        return None
    is_vague = name in _VAGUE and bool(unit)
    if (_RATE.fullmatch(name) or is_vague) and (hertz := _HERTZ.fullmatch(unit or "Hz")):
        return 1 / (amount * _PREFIXES[hertz["prefix"]])
    if (_PERIOD.fullmatch(name) or is_vague) and (scale := SECONDS_IN.get(plain(unit) or "s")):
        return float(f"{amount * scale:.12g}")
    return None
