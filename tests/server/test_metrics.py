import re
import subprocess
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from proxy.protocols import PROTOCOLS
from proxy.simulation.provider import Say


async def scrape(rig):
    async with rig.http.get(f"{rig.url}/_tailfold/metrics") as answer:
        text = await answer.text()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(one.name.removeprefix("tailfold_"), *one.labels.values()): one.value for one in samples}


async def test_metrics_count_what_the_provider_saw(start):
    rig = await start(window=12_000)
    agent = rig.agent(PROTOCOLS["chat"])
    await rig.work(agent, 12)
    await rig.ask(agent, Say(calls=[("context_tree_query", {"ids": ["m2"]})]), Say("Found."))
    metrics = await scrape(rig)
    assert (metrics["requests_total", "chat", "calls"], metrics["requests_total", "chat", "end"]) == (12, 1)
    assert metrics["added_latency_seconds_count",] == metrics["added_latency_seconds_bucket", "+Inf"] == 13
    assert sum(count for key, count in metrics.items() if key[0] == "overflows_total") == rig.provider.overflows == 1
    assert metrics["recoveries_total",] == metrics["recalls_total", "found"] == metrics["store_up",] == 1
    assert metrics["edits_total", "fold"] == len(rig.edits("fold")) > 0
    billed = sum(count for key, count in metrics.items() if key[0] == "tokens_total" and key[2] == "input")
    assert billed == rig.provider.totals.input
    assert metrics["store_errors_total",] == 0


async def test_keys_and_messages_add_no_series(start, protocol):
    rig = await start()
    await rig.work(rig.agent(protocol), 1)
    before = await scrape(rig)
    for number in range(3):
        await rig.work(rig.agent(protocol, key=f"key-{number}"), 1)
    assert (await scrape(rig)).keys() == before.keys()


async def test_the_manual_names_every_metric(start):
    page, rig = (Path(__file__).parents[2] / "docs" / "operations.md").read_text(), await start()
    text = await (await rig.http.get(f"{rig.url}/_tailfold/metrics")).text()
    assert [name for name in re.findall(r"# TYPE tailfold_(\w+)", text) if f"`{name}`" not in page] == []


def test_serving_imports_none_of_the_reports():
    code = "import sys, proxy.cli.serve_command; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "proxy.server.own" in modules
    assert not {"prometheus_client", "proxy.reports", "proxy.server.admin"} & set(modules)
