"""A guard's counters as OpenTelemetry metrics. It needs the extra `otel`."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from . import GuardClosed, StateError, Stats, WriteGuard, __version__
from ._values import arguments
from ._values.text import needs_extra

try:
    from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter_provider
except ImportError as error:
    raise ImportError(needs_extra("This", "otel")) from error

__all__ = ["instrument"]

# For each field of `Stats`, this has the unit and the description.
_GAUGES = {"locks": ("{lock}", "Locks that are held"), "waiters": ("{request}", "Requests that are waiting")}
_COUNTERS = {
    "granted": ("{lock}", "Locks granted"),
    "denied": ("{request}", "Requests and writes that met a conflict"),
    "released": ("{lock}", "Locks that their owners released"),
    "expired": ("{lock}", "Locks whose leases ran out"),
    "swept": ("{lock}", "Locks that ended because their owners had gone"),
    "revoked": ("{lock}", "Locks that were revoked or stolen"),
    "timeouts": ("{request}", "Waits that timed out"),
    "deadlocks": ("{request}", "Waits that were ended to break a deadlock"),
    "wait_seconds": ("s", "Time spent in waits that have ended"),
}


def instrument(guard: WriteGuard, meter_provider: MeterProvider | None = None) -> Callable[[], None]:
    """Report each field of `guard.stats()` as the metric `writeguard.FIELD`, with no attributes.

    Args:
        guard: It is asked once at each collection. Several guards on one provider are added up.
        meter_provider: The default is OpenTelemetry's global one.

    Returns:
        The function that stops it.

    Example:
        stop = instrument(guard)
    """
    if not isinstance(guard, WriteGuard):
        raise arguments.wrong_type("guard", "a WriteGuard", guard)
    if not isinstance(provider := get_meter_provider() if meter_provider is None else meter_provider, MeterProvider):
        raise arguments.wrong_type("meter_provider", "a MeterProvider", provider)
    with _mutex:
        if provider not in _reporters:
            _reporters[provider] = _Reporter(provider)
        guards, key = _reporters[provider].guards, object()
    guards[key] = guard

    def stop() -> None:
        guards.pop(key, None)

    return stop


class _Reporter:
    """Reports for all the guards of one provider, since an instrument can't be removed or made a second time."""

    def __init__(self, provider: MeterProvider) -> None:
        self.guards: dict[object, WriteGuard] = {}
        self._latest: list[Stats] = []  # Only the guards that answered are here.
        # A counter mustn't go down when a guard closes or doesn't answer, so it adds up their increases.
        self._totals = dict.fromkeys(_COUNTERS, 0)
        self._counted: WeakKeyDictionary[WriteGuard, Stats] = WeakKeyDictionary()
        self._unreported: set[str] = set()
        meter = provider.get_meter("writeguard", __version__)
        for create, fields in ((meter.create_observable_gauge, _GAUGES), (meter.create_observable_counter, _COUNTERS)):
            for field, (unit, description) in fields.items():
                create(f"writeguard.{field}", [partial(self._observe, field)], unit, description)

    def _observe(self, field: str, _: CallbackOptions) -> list[Observation]:
        # A field that is asked for again starts a new collection. So each collection calls `stats` once, which on a
        # shared table is a round trip.
        if field not in self._unreported:
            self._latest, self._unreported = [], {*_GAUGES, *_COUNTERS}
            for guard in set(self.guards.copy().values()):
                with suppress(GuardClosed, StateError):
                    self._count(guard, guard.stats())
        self._unreported.discard(field)
        if field in _COUNTERS:
            return [Observation(self._totals[field])] if self.guards else []
        return [Observation(sum(getattr(stats, field) for stats in self._latest))] if self._latest else []

    def _count(self, guard: WriteGuard, stats: Stats) -> None:
        self._latest.append(stats)
        before, self._counted[guard] = self._counted.get(guard), stats
        for field in _COUNTERS:
            new, old = getattr(stats, field), getattr(before, field, 0)
            self._totals[field] += new - old if new >= old else new  # In a forked child, a guard's counts begin again.


_reporters: WeakKeyDictionary[MeterProvider, _Reporter] = WeakKeyDictionary()
_mutex = threading.Lock()
