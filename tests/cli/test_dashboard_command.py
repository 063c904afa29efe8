"""`tailfold dashboard` with no proxy running."""

import asyncio
import os

from proxy.cli.opening import opened
from proxy.config import Config
from tests.cli.serving import FROM_CHECKOUT, ROOT, run
from tests.servers import free_port


async def test_with_no_proxy_running_it_serves_the_log_itself_until_it_is_stopped(http, tmp_path):
    with opened(Config(data_dir=str(tmp_path)), create=True):
        pass
    variables = os.environ | {"TAILFOLD_PORT": str(free_port()), "TAILFOLD_DATA_DIR": str(tmp_path)}
    process = await asyncio.create_subprocess_exec(
        *FROM_CHECKOUT, "dashboard", "--no-open", env=variables, cwd=ROOT, stdout=asyncio.subprocess.PIPE
    )
    try:
        *_, link = [await asyncio.wait_for(process.stdout.readline(), 60) for _ in range(3)]
        page, ticket = link.decode().strip().split("#/?ticket=")
        async with http.post(f"{page}api/session", headers={"Authorization": f"Bearer {ticket}"}) as response:
            signed_in = {"Authorization": f"Bearer {(await response.json())['session']}"}
        async with http.get(f"{page}api/conversations", headers=signed_in) as response:
            assert await response.json() == {"conversations": [], "more": False}
        async with http.get(f"{page}api/status", headers=signed_in) as response:
            assert (await response.json())["prefixes"] == []  # so the page offers no base URL
    finally:
        process.terminate()
    assert await asyncio.wait_for(process.wait(), 60) == 0


async def test_a_mistyped_directory_does_not_become_a_new_log(tmp_path):
    status, output = await run("dashboard", "--data-dir", tmp_path / "typo", TAILFOLD_PORT=str(free_port()))
    assert (status, "there is no log in" in output, (tmp_path / "typo").exists()) == (1, True, False)
