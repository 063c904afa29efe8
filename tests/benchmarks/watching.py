"""What it costs the proxy to be looked at."""

from contextlib import closing

from proxy.config import Config
from proxy.store import open_store
from tests.benchmarks.bench import running
from tests.reports.large import write_conversation

# What the dashboard asks for when it opens a conversation, picks a request, and opens the oldest originals.
_STEPS = {
    "open": ["?requests=1&edits=30&branches=30", "/chart?points=1200", "/sides?limit=40"],
    "refresh": ["?requests=1&edits=30&branches=30", "/chart?points=1200", "/sides?limit=40"],
    "pick": ["/sides?limit=40&request=799"],
    "originals": ["/sides?limit=40&start=0"],
}


async def dashboard():
    """CPU time, bytes sent and memory, for the dashboard's page of one conversation with results of 4 KB."""
    for requests in (1000, 10_000):
        async with running("proxy") as process:
            headers = {"Authorization": f"Bearer {(process.folder / 'admin-token').read_text().strip()}"}
            api = f"{process.url}/_tailfold/api/conversations"
            with closing(open_store(Config(data_dir=str(process.folder)))) as store:
                store.open()
                conversation = write_conversation(store, "long", requests)
            await process.http.get(api, headers=headers)  # loads the API's code
            memory, figures = process.megabytes, []
            for name, routes in _STEPS.items():
                cpu, sent = process.cpu, 0
                for route in routes:
                    async with process.http.get(f"{api}/{conversation}{route}", headers=headers) as answer:
                        assert answer.status == 200
                        sent += len(await answer.read())
                figures.append(f"{name} {(process.cpu - cpu) * 1000:.0f} ms, {sent / 1000:.0f} KB")
            print(f"{requests:,} requests: {'; '.join(figures)}; memory {memory:.0f} to {process.megabytes:.0f} MB")
