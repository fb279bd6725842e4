import Anthropic from "@anthropic-ai/sdk";
import { drive, QUESTION, SCHEMA } from "./driver.mjs";

await drive(async (job) => {
  const client = new Anthropic({ baseURL: job.url, apiKey: "none" });
  const messages = [{ role: "user", content: QUESTION }];
  const tools = [{ name: "python", input_schema: SCHEMA }];
  const request = { model: job.model, max_tokens: 100, messages, tools, ...job.flags };
  for (;;) {
    const { content, stop_reason } = await (job.stream
      ? client.messages.stream(request).on("streamEvent", (event) => job.frames.push(event)).finalMessage()
      : client.messages.create(request));
    if (stop_reason !== "tool_use") return content.map((block) => block.text).join("");
    const results = content
      .filter((block) => block.type === "tool_use")
      .map((call) => ({ type: "tool_result", tool_use_id: call.id, content: job.python(call.input) }));
    messages.push({ role: "assistant", content }, { role: "user", content: results });
  }
});
