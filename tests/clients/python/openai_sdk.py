import json

from driver import QUESTION, SCHEMA, drive
from openai import AsyncOpenAI

PYTHON = {"name": "python", "parameters": SCHEMA}


async def converse(job):
    async with AsyncOpenAI(base_url=f"{job.url}/v1", api_key="none") as client:
        return await {"chat": chat, "responses": responses}[job.api](client, job)


async def chat(client, job):
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": PYTHON}]
    request = {"model": job.model, "messages": messages, "tools": tools, "extra_body": job.flags}
    while True:
        if job.stream:
            async with client.chat.completions.stream(**request) as events:
                job.frames += [event.chunk.to_dict() async for event in events if event.type == "chunk"]
                completion = await events.get_final_completion()
        else:
            completion = await client.chat.completions.create(**request)
        message = completion.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = job.python(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def responses(client, job):
    items = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", **PYTHON}]
    request = {"model": job.model, "input": items, "tools": tools, "extra_body": job.flags}
    while True:
        if job.stream:
            async with client.responses.stream(**request) as events:
                job.frames += [event.to_dict(warnings=False) async for event in events]
                response = await events.get_final_response()
        else:
            response = await client.responses.create(**request)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items += response.output
        for call in calls:
            result = job.python(**json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


drive(converse)
