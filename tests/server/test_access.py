import asyncio
import time

import pytest

from proxy.server import access
from proxy.server.admin_routes import ROUTES
from tests.reports.operating import Api


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


async def test_every_route_needs_the_token(start):
    api = Api(await start())
    routes = [(method, route) for route, methods in ROUTES.items() for method in methods]
    for method, route in [*routes, ("GET", "events"), ("POST", "session"), ("GET", "unknown")]:
        for headers in (
            {},
            bearer(""),
            bearer(api.token[:-1]),
            bearer("é.1.2"),
            {"Authorization": f"Basic {api.token}"},
        ):
            status, answer = await api.call(method, route, headers=headers, params={"token": api.token})
            assert status == 401
            assert "TAILFOLD_ADMIN_TOKEN" in answer["error"]


async def test_the_token_is_made_once_and_only_its_owner_can_read_it(start, logged):
    rig = await start()
    file = rig.folder / "admin-token"
    token = file.read_text().strip()
    await rig.restart()
    assert (Api(rig).token, len(token), file.stat().st_mode & 0o777) == (token, 64, 0o600)
    assert await Api(rig).get("conversations") == {"conversations": [], "more": False}
    assert token not in logged.getvalue()


async def test_the_variable_takes_the_place_of_the_file(start, monkeypatch):
    monkeypatch.setenv("TAILFOLD_ADMIN_TOKEN", "from-the-environment\n")
    api = Api(await start())
    assert (await api.call("GET", "stats", headers=bearer("from-the-environment")))[0] == 200
    assert not (api.rig.folder / "admin-token").exists()


async def test_a_token_saved_by_a_windows_editor_works(start):
    api = Api(await start())
    (api.rig.folder / "admin-token").write_bytes(b"\xef\xbb\xbfmy-own-token\r\n")
    assert (await api.call("GET", "stats", headers=bearer("my-own-token")))[0] == 200


async def test_an_empty_token_file_lets_nobody_in_and_stops_no_agent(start, protocol):
    rig = await start()
    api = Api(rig)
    (rig.folder / "admin-token").write_text("\n")
    await rig.restart()
    status, answer = await api.call("GET", "stats", headers=bearer(""))
    assert (status, "is empty" in answer["error"]) == (503, True)
    assert (await rig.agent(protocol).ask()).text == "Done."


async def test_a_ticket_buys_one_session_and_nothing_else(start):
    api = Api(await start())
    ticket = bearer(access.issue(api.token, "ticket"))
    assert (await api.call("GET", "stats", headers=ticket))[0] == 401
    session = bearer((await api.call("POST", "session", headers=ticket))[1]["session"])
    await api.rig.restart()
    assert (await api.call("POST", "session", headers=ticket))[0] == 401
    assert (await api.call("GET", "stats", headers=session))[0] == 200
    assert (await api.call("POST", "session", headers=session))[0] == 401


async def test_deleting_the_token_ends_every_session(start):
    api = Api(await start())
    session = bearer((await api.post("session"))["session"])
    (api.rig.folder / "admin-token").unlink()
    assert (await api.call("GET", "stats", headers=session))[0] == 401
    assert Api(api.rig).token != api.token


async def test_deleting_the_token_ends_a_stream_of_events_that_is_open(start, monkeypatch):
    monkeypatch.setattr("proxy.server.admin._KEEPALIVE", 0.01)
    api = Api(await start())
    async with api.rig.http.get(f"{api.url}/events", headers=api.headers) as stream:
        assert await stream.content.readline() == b": listening\n"
        (api.rig.folder / "admin-token").unlink()
        await asyncio.wait_for(stream.read(), 10)
        assert stream.content.at_eof()


@pytest.mark.parametrize("kind", access.LIFETIMES)
def test_tickets_and_sessions_expire(kind, monkeypatch):
    given, later = access.issue("token", kind), time.time() + access.LIFETIMES[kind] + 1
    assert access.is_valid("token", kind, given)
    assert not access.is_valid("token", kind, "9" + given)
    monkeypatch.setattr(time, "time", lambda: later)
    assert not access.is_valid("token", kind, given)


@pytest.mark.parametrize("route", ["api/stats", "metrics", ""])
async def test_other_sites_are_kept_from_our_own_routes(start, route):
    api = Api(await start())
    for header in ({"Host": "rebound.example"}, {"Origin": "https://page.example"}):
        async with api.rig.http.get(f"{api.rig.url}/_tailfold/{route}", headers=api.headers | header) as answer:
            assert answer.status == 403
