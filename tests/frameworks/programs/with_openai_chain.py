import json
import sys
from pathlib import Path

from openai import OpenAI

parameters = {"type": "object", "properties": {"name": {"type": "string"}}}
tools = [{"type": "function", "name": "read", "description": "Read a file.", "parameters": parameters}]
client = OpenAI()

response = client.responses.create(model="simulated", tools=tools, input=sys.argv[1])
while calls := [item for item in response.output if item.type == "function_call"]:
    results = []
    for call in calls:
        text = Path(json.loads(call.arguments)["name"]).read_text()
        results.append({"type": "function_call_output", "call_id": call.call_id, "output": text})
    response = client.responses.create(model="simulated", tools=tools, input=results, previous_response_id=response.id)
print(response.output_text)
