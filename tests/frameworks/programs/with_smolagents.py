import sys
from pathlib import Path

from smolagents import CodeAgent, OpenAIModel, tool


@tool
def read(name: str) -> str:
    """Read a file.

    Args:
        name: The file's name.
    """
    return Path(name).read_text()


agent = CodeAgent(tools=[read], model=OpenAIModel("simulated"))
print(agent.run(sys.argv[1]))
