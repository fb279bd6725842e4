import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";
import { drive, QUESTION } from "./driver.mjs";

// Beside the three APIs, `compatible` is chat by another provider, and `unstored` is Responses with no store.
function modelFor(job) {
  const settings = { baseURL: `${job.url}/v1`, apiKey: "none" };
  if (job.api === "compatible") return createOpenAICompatible({ name: "callgate", ...settings })(job.model);

  // These two providers send only the fields that they know, so flags are added on the way out.
  settings.fetch = (url, init) =>
    fetch(url, { ...init, body: JSON.stringify({ ...JSON.parse(init.body), ...job.flags }) });
  if (job.api === "messages") return createAnthropic(settings)(job.model);
  const openai = createOpenAI(settings);
  return job.api === "chat" ? openai.chat(job.model) : openai.responses(job.model);
}

await drive(async (job) => {
  const request = {
    model: modelFor(job),
    prompt: QUESTION,
    tools: { python: tool({ inputSchema: z.object({ code: z.string() }), execute: job.python }) },
    stopWhen: stepCountIs(5),
    providerOptions: { callgate: job.flags, openai: job.api === "unstored" ? { store: false } : {} },
  };
  if (!job.stream) return (await generateText(request)).text;
  const result = streamText({ ...request, includeRawChunks: true, onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === "raw") job.frames.push(part.rawValue);
    if (part.type === "error") throw part.error;
  }
  return result.text;
});
