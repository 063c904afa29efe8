"""Prometheus metrics: this process's counts. Every label comes from a bounded set, and none holds message text."""

from collections.abc import Iterator
from itertools import accumulate, product

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from proxy.events import DELAY_BOUNDS
from proxy.exchange.runtime import Runtime
from proxy.protocols import PROTOCOLS

_Labels = dict[str, tuple[str, ...]]  # each with the values that are shown from the start, so that a rate sees a first

# By the name of a count: its metric, its help and its labels.
_COUNTERS: dict[str, tuple[str, str, _Labels]] = {
    "request": (
        "requests",
        "Managed requests, by how the reply ended.",
        {"protocol": tuple(PROTOCOLS), "stop": ("end", "calls", "error")},
    ),
    "exchange": (
        "exchanges",
        "Requests, managed or not, by the status that they ended with.",
        {"upstream": (), "model": (), "status": ()},
    ),
    "safety_net": (
        "safety_net_uses",
        "Refusals of an edited request after which a plainer one was tried.",
        {"step": ()},
    ),
    "relayed": ("relayed_requests", "Requests on routes that are not managed.", {}),
    "unmanaged": (
        "unmanaged_requests",
        "Requests for a model that were relayed as they came, by what kept the proxy from managing them.",
        {"cause": ("unreadable", "route", "unseen_response", "unseen_thread", "conversation", "background")},
    ),
    "refused": ("refused_requests", "Requests that the proxy turned away.", {"status": ("403", "413", "503")}),
    "overflow": ("overflows", "Attempts that were too large for the provider.", {"cause": ("overflow",)}),
    "recovered": ("recoveries", "Requests that were answered after a retry.", {}),
    "edit": ("edits", "Edits that were committed.", {"kind": ("prune", "fold", "compaction")}),
    "would_edit": ("observed_edits", "Edits that observe_only held back.", {"kind": ()}),
    "compaction_end": ("compactions", "Compactions, by who wrote the summary or why none was used.", {"by": ()}),
    "summary_failed": ("summary_failures", "Summaries that were discarded.", {"purpose": ("compaction",)}),
    "recall": ("recalls", "Calls of context_tree_query.", {"result": ("found", "missed")}),
    "repeat": ("repeated_calls", "Calls that an agent made again after their result had left the view.", {}),
    "tokens": (
        "tokens",
        "Tokens billed. Input includes those read from the cache and written to it.",
        {"purpose": ("client",), "type": ("input", "cached", "written", "output")},
    ),
    "tokens_unproxied": ("unproxied_input_tokens", "Estimated input tokens of the same requests with no proxy.", {}),
    "upstream_fault": ("upstream_errors", "Managed requests that the upstream gave no answer to.", {}),
    "store_error": ("store_errors", "Reads and writes of the log that failed.", {}),
    "internal_error": ("internal_errors", "Requests that met a fault in the proxy.", {}),
}


def exposition(runtime: Runtime) -> web.Response:
    registry = CollectorRegistry()
    registry.register(_Counts(runtime))
    return web.Response(
        body=generate_latest(registry), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    )


class _Counts(Collector):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def collect(self) -> Iterator[Metric]:
        runtime, events = self._runtime, self._runtime.events
        for counted, (name, description, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"tailfold_{name}", description, labels=list(labels))
            series = dict.fromkeys(product(*labels.values()), 0)
            for key, count in events.counts.items():
                if key[0] == counted:
                    values = key[1 : len(labels) + 1]
                    series[values] = series.get(values, 0) + count
            for values, count in sorted(series.items()):
                family.add_metric(values, count)
            yield family
        yield HistogramMetricFamily(
            "tailfold_added_latency_seconds",
            "Time from a request's last byte to its first attempt, waits for a summary included.",
            list(zip([*map(str, DELAY_BOUNDS), "+Inf"], accumulate(events.delays), strict=True)),
            events.delay_sum,
        )
        yield GaugeMetricFamily("tailfold_requests_in_flight", "Requests under way.", len(runtime.outlets))
        yield GaugeMetricFamily("tailfold_store_up", "1 while the log can be written.", int(not runtime.store.fault))
