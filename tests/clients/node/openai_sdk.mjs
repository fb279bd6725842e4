import OpenAI from "openai";
import { drive, QUESTION, SCHEMA } from "./driver.mjs";

const PYTHON = { name: "python", parameters: SCHEMA };

function chat(client, job) {
  const runner = client.chat.completions.runTools({
    model: job.model,
    stream: job.stream,
    messages: [{ role: "user", content: QUESTION }],
    tools: [{ type: "function", function: { ...PYTHON, function: job.python, parse: JSON.parse } }],
    ...job.flags,
  });
  return runner.on("chunk", (chunk) => job.frames.push(chunk)).finalContent();
}

async function responses(client, job) {
  const input = [{ role: "user", content: QUESTION }];
  const request = { model: job.model, input, tools: [{ type: "function", ...PYTHON }], ...job.flags };
  for (;;) {
    const response = await (job.stream
      ? client.responses.stream(request).on("event", (event) => job.frames.push(event)).finalResponse()
      : client.responses.create(request));
    const calls = response.output.filter((item) => item.type === "function_call");
    if (!calls.length) return response.output_text;
    input.push(...response.output);
    for (const call of calls) {
      const output = job.python(JSON.parse(call.arguments));
      input.push({ type: "function_call_output", call_id: call.call_id, output });
    }
  }
}

await drive((job) => {
  const client = new OpenAI({ baseURL: `${job.url}/v1`, apiKey: "none" });
  return { chat, responses }[job.api](client, job);
});
