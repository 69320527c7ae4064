"""Timing requests, and a service's metrics as Prometheus text."""

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from prometheus_client import REGISTRY, Histogram, Metric, disable_created_metrics, generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

_BOUNDS = (0.0005, 0.001, 0.0025, *Histogram.DEFAULT_BUCKETS)
# These describe a process, and have no meaningful sum.
_OF_THE_FIRST = ("process_start_time_seconds", "process_max_fds", "python_info")

disable_created_metrics()  # type: ignore[no-untyped-call]


class _Tally:
    def __init__(self) -> None:
        self.buckets = [0] * len(_BOUNDS)
        self.seconds = 0.0


class Timings(Collector):
    """A histogram for one thread. The library's locks would cost a tenth of a small request."""

    def __init__(self, name: str, text: str, labels: Sequence[str]) -> None:
        self._name, self._text, self._labels = name, text, labels
        self._tallies: defaultdict[tuple[object, ...], _Tally] = defaultdict(_Tally)
        REGISTRY.register(self)

    def record(self, labels: tuple[object, ...], seconds: float) -> None:
        tally = self._tallies[labels]
        tally.buckets[bisect_left(_BOUNDS, seconds)] += 1
        tally.seconds += seconds

    def collect(self) -> Iterable[Metric]:
        family = HistogramMetricFamily(self._name, self._text, labels=self._labels)
        for labels, tally in self._tallies.items():
            buckets = zip(map(floatToGoString, _BOUNDS), itertools.accumulate(tally.buckets), strict=True)
            family.add_metric([str(label) for label in labels], list(buckets), tally.seconds)
        return [family]


class _Sum(Collector):
    def __init__(self, others: Sequence[str]) -> None:
        self._others = others

    def collect(self) -> Iterable[Metric]:
        theirs = (family for text in self._others for family in text_string_to_metric_families(text))
        families: dict[str, Metric] = {}
        samples: dict[str, dict[object, Sample]] = {}
        for family in (
            *REGISTRY.collect(),
            *(family for family in theirs if family.name not in _OF_THE_FIRST),
        ):
            families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            known = samples.setdefault(family.name, {})
            for sample in family.samples:
                key = (sample.name, frozenset(sample.labels.items()))
                known[key] = (
                    sample._replace(value=sample.value + known[key].value) if key in known else sample
                )
        for name, family in families.items():
            family.samples = list(samples[name].values())
        return families.values()


def metrics_text(others: Sequence[str]) -> bytes:
    """This process's metrics, added to those of the service's other processes."""
    return generate_latest(_Sum(others))
