import { readFile } from "node:fs/promises";
import { openai } from "@ai-sdk/openai";
import { ToolLoopAgent, tool } from "ai";
import { z } from "zod";

const read = tool({
  description: "Read a file.",
  inputSchema: z.object({ name: z.string() }),
  execute: ({ name }) => readFile(name, "utf8"),
});

const agent = new ToolLoopAgent({ model: openai("simulated"), tools: { read } });
console.log((await agent.generate({ prompt: process.argv[2] })).text);
