"""SmolLM3 on Ollama, as the voice of the simulated provider."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from proxy.protocols.wire import json_object
from proxy.simulation.provider import Say

# Ollama's default penalty on repeats would keep the model from copying a name out of the request.
SAMPLING = {"temperature": 0.6, "top_p": 0.95, "repeat_penalty": 1.0}
_CALL_TOKENS = 120
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_OPEN_CALL = '<tool_call>\n{"name": "'  # as with `tool_choice: required`; left alone, the model mostly chats
_ASSISTANT = "<|im_start|>assistant\n<think>\n\n</think>\n"  # the empty thought turns reasoning off
_HOW_TO_CALL = 'To call a tool, write <tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>'


@dataclass
class Model:
    http: aiohttp.ClientSession
    url: str
    name: str
    threads: int | None
    replies: Path | None  # a folder that keeps each reply, so that a prompt which has not changed costs nothing

    async def check(self):
        try:
            async with self.http.post(f"{self.url}/api/show", json={"model": self.name}) as response:
                response.raise_for_status()
        except aiohttp.ClientError as fault:
            raise SystemExit(f"no model {self.name} at {self.url} ({fault}); see docs/real-model.md") from None

    async def reply(self, seen, seed):
        limit = (seen.envelope.limit or -1) if seen.purpose else _CALL_TOKENS
        options = SAMPLING | {"seed": seed, "num_predict": limit, "stop": ["</tool_call>"]}
        begun = "" if seen.purpose else _OPEN_CALL
        answer = await self._kept({"model": self.name, "prompt": prompt_for(seen) + begun, "options": options})
        return said(begun + answer["response"], cut_off=bool(seen.purpose) and answer["done_reason"] == "length")

    async def _kept(self, request):
        if self.replies is None:
            return await self._generate(request)
        path = self.replies / f"{hashlib.sha256(json.dumps(request).encode()).hexdigest()[:24]}.json"
        if not path.exists():
            answer = await self._generate(request)
            self.replies.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(request | answer, indent=1))
        return json.loads(path.read_text())

    async def _generate(self, request):
        options = request["options"] | ({"num_thread": self.threads} if self.threads else {})
        body = request | {"options": options, "raw": True, "stream": False}
        async with self.http.post(f"{self.url}/api/generate", json=body) as response:
            response.raise_for_status()
            answer = await response.json()
        return {key: answer[key] for key in ("response", "done_reason")}


def prompt_for(seen):
    """Write a request in the model's chat format. Its own template would leave the earlier calls out."""
    turns = []
    for message in seen.messages:
        if message.role == "assistant":
            turns.append(_ASSISTANT + message.text + "".join(map(_written, message.of("call"))))
        elif message.role == "system":
            turns.append(f"<|im_start|>system\n{message.text}{_tools(seen)}")
        else:
            results = [f"<tool_response>\n{part.text}\n</tool_response>" for part in message.of("result")]
            turns.append("<|im_start|>user\n" + "".join(results) + message.text)
    return "<|im_end|>\n".join([*turns, _ASSISTANT])


def said(text, *, cut_off=False):
    """Read a reply's first call. One that is not well formed stays text, as it would on a server."""
    written = _CALL.search(text)
    call = json_object(written[1].strip()) if written else None
    if call and isinstance(call.get("name"), str) and isinstance(call.get("arguments"), dict):
        return Say(text[: written.start()].strip(), [(call["name"], call["arguments"])])
    return Say(text, cut_off=cut_off)


def _tools(seen):
    tools = [json.dumps(tool["function"]) for tool in seen.envelope.fields.get("tools") or ()]
    return "\n".join(["\n\n### Tools\n\n<tools>", *tools, "</tools>\n", _HOW_TO_CALL]) if tools else ""


def _written(call):
    text = json.dumps({"name": call.name, "arguments": json.loads(call.text)}, ensure_ascii=False)
    return f"<tool_call>\n{text}\n</tool_call>"
