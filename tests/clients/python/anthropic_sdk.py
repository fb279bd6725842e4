from anthropic import AsyncAnthropic
from driver import QUESTION, SCHEMA, drive


async def converse(job):
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"name": "python", "input_schema": SCHEMA}]
    request = {"model": job.model, "max_tokens": 100, "messages": messages, "tools": tools}
    async with AsyncAnthropic(base_url=job.url, api_key="none") as client:
        while True:
            if job.stream:
                async with client.messages.stream(**request, extra_body=job.flags) as events:
                    job.frames += [event.to_dict(warnings=False) async for event in events]
                    message = await events.get_final_message()
            else:
                message = await client.messages.create(**request, extra_body=job.flags)
            if message.stop_reason != "tool_use":
                return "".join(block.text for block in message.content if block.type == "text")
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": job.python(**block.input)}
                for block in message.content
                if block.type == "tool_use"
            ]
            messages.append({"role": "assistant", "content": message.content})
            messages.append({"role": "user", "content": results})


drive(converse)
