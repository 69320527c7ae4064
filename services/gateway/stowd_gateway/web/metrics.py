"""Request metrics, kept in plain numbers: the library's locks would cost a tenth of a small request."""

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from prometheus_client import Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

_BOUNDS = (0.0005, 0.001, 0.0025, *Histogram.DEFAULT_BUCKETS)


class _Tally:
    def __init__(self) -> None:
        self.buckets = [0] * len(_BOUNDS)
        self.seconds = 0.0


class RequestMetrics(Collector):
    def __init__(self) -> None:
        # Bounded, since the HTTP parser knows a fixed set of methods.
        self._tallies: defaultdict[tuple[str, int], _Tally] = defaultdict(_Tally)
        self.running = self.bytes_in = self.bytes_out = 0

    def record(self, method: str, status: int, seconds: float) -> None:
        tally = self._tallies[method, status]
        tally.buckets[bisect_left(_BOUNDS, seconds)] += 1
        tally.seconds += seconds

    def collect(self) -> Iterable[Metric]:
        times = HistogramMetricFamily(
            "stowd_request_seconds", "Time to answer a client's request", labels=["method", "status"]
        )
        for (method, status), tally in list(self._tallies.items()):
            buckets = zip(map(floatToGoString, _BOUNDS), itertools.accumulate(tally.buckets), strict=True)
            times.add_metric([method, str(status)], list(buckets), tally.seconds)
        yield times
        yield GaugeMetricFamily("stowd_requests_running", "Requests being answered", self.running)
        yield CounterMetricFamily("stowd_received_bytes", "Bytes of request bodies", self.bytes_in)
        yield CounterMetricFamily("stowd_sent_bytes", "Bytes of reply bodies", self.bytes_out)
