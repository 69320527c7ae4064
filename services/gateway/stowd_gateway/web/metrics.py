"""The client port's metrics, kept in plain numbers."""

from collections.abc import Iterable

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stowd_common.metrics import Timings


class RequestMetrics(Collector):
    def __init__(self) -> None:
        # Bounded, since the HTTP parser knows a fixed set of methods.
        self.times = Timings(
            "stowd_request_seconds", "Time to answer a client's request", ["method", "status"]
        )
        self.running = self.bytes_in = self.bytes_out = 0

    def collect(self) -> Iterable[Metric]:
        yield GaugeMetricFamily("stowd_requests_running", "Requests being answered", self.running)
        yield CounterMetricFamily("stowd_received_bytes", "Bytes of request bodies", self.bytes_in)
        yield CounterMetricFamily("stowd_sent_bytes", "Bytes of reply bodies", self.bytes_out)
