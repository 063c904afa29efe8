"""A bill beside the estimate of the same requests with no proxy. A negative saving is a loss."""

from proxy.log.entries import Totals
from proxy.protocols.wire import Json


def savings(totals: Totals) -> Json:
    tokens = totals.input + totals.output
    cost = _compared(totals.units, totals.baseline_units, 1)
    money = _compared(totals.dollars, totals.baseline_dollars, 6) if totals.dollars or totals.baseline_dollars else None
    # A cheap summarizer's tokens weigh as much as the model's in `cost`, so money is the better measure if it is whole.
    basis = "dollars" if money and not totals.unpriced else "cost"
    return {
        "requests": totals.requests,
        "edits": totals.edits,
        "recalls": totals.recalls,
        "repeats": totals.repeats,
        "usage": {
            "input": totals.input,
            "cache_read": totals.cached,
            "cache_write": totals.written,
            "output": totals.output,
            "summaries": totals.summary_tokens,
            "reported": tokens - totals.estimated,
            "estimated": totals.estimated,
        },
        "tokens": _compared(tokens, totals.baseline_tokens, 0),
        "cost": cost,
        "dollars": money,
        "unpriced_calls": totals.unpriced,
        "basis": basis,
        "saved_share": (money if money and basis == "dollars" else cost)["saved_share"],
    }


def _compared(actual: float, baseline: float, digits: int) -> Json:
    return {
        "actual": round(actual, digits),
        "without_proxy": round(baseline, digits),
        "saved": round(baseline - actual, digits) + 0,  # never -0.0
        "saved_share": round(1 - actual / baseline, 4) + 0 if baseline else None,
    }
