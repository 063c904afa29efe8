"""The store's housekeeping: catching up after an outage, checkpoints, the search index, and retention."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from proxy.config import seconds_in
from proxy.events import log
from proxy.journal.journal import Journal
from proxy.store import Store, StoreError
from proxy.store.async_store import AsyncStore, unhurried

_PROBE_EVERY, _SWEEP_EVERY, _RECLAIM_EVERY = 5.0, 3600.0, 86_400.0
_TIDY_EVERY, _TIDY_AFTER = 10.0, 500  # seconds, writes; tidying costs more than a request does
_PROBE_BYTES = 8192  # several pages, which a full disk has no room for
_SWEEPS = 10  # at least, in one period of retention
# Seconds. Indexing costs more than a request does, so it waits for a lull, unless none comes.
_INDEX_EVERY, _LULL, _LONGEST_WAIT_FOR_LULL = 30.0, 2.0, 300.0
_BETWEEN_STEPS = 0.03  # about as long as a step takes, so that writers get their turn


async def keep_store(store: AsyncStore, journal: Journal) -> None:
    """Runs until cancelled."""
    await asyncio.gather(_keep_log(store, journal), _keep_index(store, journal))


async def _keep_index(store: AsyncStore, journal: Journal) -> None:
    last_fault = ""
    while True:
        try:
            await _build_index(store, journal)
        except StoreError as fault:
            if not store.fault and str(fault) != last_fault:
                last_fault = str(fault)
                log.warning("indexing_failed", cause=last_fault, effect="search is slower until it works again")
        await asyncio.sleep(_INDEX_EVERY)


async def _build_index(store: AsyncStore, journal: Journal) -> None:
    steps, writes = store.blocking.index.build(), None
    overdue_at = time.monotonic() + _LONGEST_WAIT_FOR_LULL
    while True:
        while writes != journal.writes and time.monotonic() < overdue_at:
            writes = journal.writes
            await asyncio.sleep(_LULL)
        if store.fault:
            return
        indexed_through = await store.read(lambda _: next(steps, None))
        if not indexed_through:
            return
        await asyncio.sleep(_BETWEEN_STEPS)


async def _keep_log(store: AsyncStore, journal: Journal) -> None:
    """Write what is owed, notice when the store goes down or comes back, and tidy it."""
    tidied_writes = 0
    probe_at, tidy_at = time.monotonic() + _PROBE_EVERY, time.monotonic() + _TIDY_EVERY
    unhurried.set(True)
    while True:
        await asyncio.sleep(1.0)
        now = time.monotonic()
        with suppress(StoreError):
            caught_up = await journal.catch_up()
            if caught_up and (store.fault or now >= probe_at):
                probe_at = now + _PROBE_EVERY
                await store.call(_probe if store.fault else _ping, writes=True)
            if journal.writes - tidied_writes >= (1 if now >= tidy_at else _TIDY_AFTER):
                tidied_writes, tidy_at = journal.writes, now + _TIDY_EVERY
                await store.read(lambda blocking: blocking.database.tidy())


async def sweep(store: AsyncStore, retention: Callable[[], str | None], clock: Callable[[], float]) -> None:
    """Apply the retention, also while the store is down: a full disk is when deleting helps most."""
    swept_at = -math.inf
    while True:
        duration = retention()
        kept = seconds_in(duration) if duration else math.inf
        if time.monotonic() - swept_at >= min(kept / _SWEEPS, _SWEEP_EVERY):
            swept_at = time.monotonic()
            try:
                await store.read(partial(_retain, now=clock(), kept=kept))
            except StoreError as fault:
                log.warning("sweep_failed", cause=str(fault), effect="it is tried again later")
        await asyncio.sleep(1.0)


def _retain(store: Store, now: float, kept: float) -> None:
    """Delete what is past its time. Reclaiming the space costs more, so one process does it, less often."""
    store.facts.expire()
    if kept == math.inf:
        return
    if old := store.idle_since(now - kept):
        store.forget(old, gently=True)
        log.info("retention", forgotten=len(old))
    claimed = store.facts.swap("reclaiming", None, b"1", min(kept / _SWEEPS, _RECLAIM_EVERY), "")
    if claimed:
        store.reclaim(gently=True)


def _ping(store: Store) -> None:
    store.facts.get("probe")


def _probe(store: Store) -> None:
    store.facts.put("probe", bytes(_PROBE_BYTES), 0)
