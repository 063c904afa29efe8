import sys
from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent


class Report(BaseModel):
    answer: str


def read(name: str) -> str:
    """Read a file."""
    return Path(name).read_text()


agent = Agent("openai:simulated", tools=[read], output_type=Report)
print(agent.run_sync(sys.argv[1]).output.answer)
