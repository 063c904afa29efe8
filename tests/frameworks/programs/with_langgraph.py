import sys
from pathlib import Path

from langchain.agents import create_agent


def read(name: str) -> str:
    """Read a file."""
    return Path(name).read_text()


agent = create_agent("openai:simulated", tools=[read])
print(agent.invoke({"messages": [{"role": "user", "content": sys.argv[1]}]})["messages"][-1].text)
