import os
import subprocess
import tomllib

import pytest

from tests.cli.serving import FROM_CHECKOUT, ROOT, run
from tests.reports.operating import tailfold


async def test_it_tells_its_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert await run("--version") == (0, f"tailfold {version}\n")


async def test_a_command_takes_the_short_help_flag():
    status, output = await run("serve", "-h")
    assert (status, "Run the proxy." in output) == (0, True)


def test_a_data_directory_that_cannot_be_looked_into_is_named(tmp_path):
    with pytest.raises(SystemExit, match="cannot be read: File name too long"):
        tailfold(tmp_path / ("a" * 300), "list")


def test_an_error_that_quotes_a_file_does_not_act_on_the_terminal(tmp_path):
    (file := tmp_path / "settings.yaml").write_text('"\\e[2J": 1')
    with pytest.raises(SystemExit, match=r"\\x1b\[2J: unknown setting"):
        tailfold(tmp_path, "list", "--config", file)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_to_a_full_disk_ends_in_one_line():
    code = "from proxy.cli import terminal; terminal.write(b'x')"
    with open("/dev/full", "wb") as full:
        ended = subprocess.run([FROM_CHECKOUT[0], "-c", code], stdout=full, stderr=subprocess.PIPE, cwd=ROOT)
    assert (ended.returncode, ended.stderr) == (1, b"tailfold: cannot write the output: No space left on device\n")


def test_run_names_a_base_url_in_the_environment_that_is_no_url(tmp_path):
    command = [*FROM_CHECKOUT, "run", "--data-dir", tmp_path, "--", "true"]
    ended = subprocess.run(command, env=os.environ | {"OPENAI_BASE_URL": "http://[x"}, capture_output=True, cwd=ROOT)
    assert ended.stderr.startswith(b"tailfold: the agent's own base URL: upstream: expected an http://")
