"""Dates are days since 1970 in UTC. The time zone matters only for calendar days and for labels."""

import datetime
import math
import re
import zoneinfo
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError
from glmkit.formula.values import Factor, Value, label, to_days, to_float


def zone_key(name: str) -> str:
    """Where the learnt state holds a column's time zone."""
    return f"zone of {name}"


def zone_name(zone: Any) -> str:
    """A zone of zoneinfo, pytz or dateutil, or a fixed offset, as text that `read_zone` takes."""
    if zone is None:
        return "UTC"
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    return str(getattr(zone, "_filename", zone)).rpartition("zoneinfo/")[2]


def read_zone(name: str) -> datetime.tzinfo:
    try:
        if fixed := re.fullmatch(r"UTC([+-][0-9:]+)?", name):
            return datetime.datetime.strptime(fixed[1] or "Z", "%z").tzinfo or datetime.UTC
        return zoneinfo.ZoneInfo(name)
    except (ValueError, LookupError, OSError):
        remedy = "Convert to a named one with dt.tz_convert."
        raise DataError(f"The time zone {name[:100]!r} is unknown. {remedy}") from None


def in_zone(days: Array, zone: Any) -> Array:
    """Days marked as dates. The mark is on their type, so that it follows any choice of rows."""
    return days.view(np.dtype(float, metadata={"zone": zone_name(zone)}))


def zone_of(value: Value) -> str | None:
    """The zone of a column of dates, or None for any other column."""
    if isinstance(value, Factor):
        zone = getattr(value.originals[0], "tzinfo", None) if value.originals else None
        return None if zone is None else zone_name(zone)
    marks = value.dtype.metadata if isinstance(value, np.ndarray) else None
    return marks.get("zone") if marks else None


def _moments(days: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.round(np.ravel(days) * 86_400e6).astype("datetime64[us]"))


def _days(moments: pd.DatetimeIndex, like: Array) -> Array:
    elapsed = moments.tz_localize(None).to_numpy() - np.datetime64(0, "us")
    return np.asarray(elapsed / np.timedelta64(86_400, "s")).reshape(np.shape(like))


def on_the_clock(days: Array, zone: str) -> Array:
    """Convert instants in UTC to local times in the zone."""
    if zone == "UTC":
        return days
    return _days(_moments(days).tz_localize("UTC").tz_convert(read_zone(zone)), days)


def as_instants(days: Array, zone: str) -> Array:
    """Convert local times in the zone to instants in UTC. A local time that occurs twice means the first."""
    if zone == "UTC":
        return days
    first = np.ones(np.size(days), dtype=bool)
    moments = _moments(days).tz_localize(read_zone(zone), ambiguous=first, nonexistent="shift_forward")
    return _days(moments.tz_convert("UTC"), days)


def number_or_days(text: str) -> float:
    """The number that text spells, or else its date in days, or else NaN."""
    return to_days(text) if math.isnan(number := to_float(text)) else number


def spelt(text: Factor, zone: str) -> Value:
    """Text as the instants that it spells, in the zone unless it gives an offset. Other text stays as it is."""
    days = np.array([to_days(level) if math.isnan(to_float(level)) else math.nan for level in text.levels])
    if np.isnan(days).any() or not len(days):
        return text
    local = [datetime.datetime.fromisoformat(level).tzinfo is None for level in text.levels]
    return text.lookup(np.where(local, as_instants(days, zone), days), np.nan)


def as_levels(days: Array, zone: str) -> Factor:
    """Dates as a factor, labelled in local time. When clocks go back, the repeated hour also shows its offset."""
    codes, moments = _moments(days).factorize(sort=True)
    if zone != "UTC":
        moments = moments.tz_localize("UTC").tz_convert(read_zone(zone))
    originals = tuple(moments)
    levels = (str(moment) if moment.fold else label(moment.tz_localize(None)) for moment in originals)
    return Factor(codes, tuple(levels), originals=originals)


def rezoned(factor: Factor, zone: str) -> Factor:
    """Categories that are instants, named in another zone."""
    originals = tuple(
        moment.astimezone(read_zone(zone)) if getattr(moment, "tzinfo", None) else moment
        for moment in factor.originals or ()
    )
    return replace(factor, levels=tuple(map(label, originals)), originals=originals)
