"""A service's metrics as Prometheus text."""

from collections.abc import Iterable, Sequence

from prometheus_client import REGISTRY, Metric, disable_created_metrics, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

# These describe a process, and have no meaningful sum.
_OF_THE_FIRST = ("process_start_time_seconds", "process_max_fds", "python_info")

disable_created_metrics()  # type: ignore[no-untyped-call]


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
