import sys
from pathlib import Path

from anthropic import Anthropic, beta_tool


@beta_tool
def read(name: str) -> str:
    """Read a file."""
    return Path(name).read_text()


runner = Anthropic().beta.messages.tool_runner(
    model="simulated", max_tokens=1024, tools=[read], messages=[{"role": "user", "content": sys.argv[1]}]
)
print(runner.until_done().content[-1].text)
