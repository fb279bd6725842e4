from driver import QUESTION, drive
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI


async def converse(job):
    python = StructuredTool.from_function(job.python)
    model = ChatOpenAI(
        base_url=f"{job.url}/v1",
        api_key="none",
        model=job.model,
        use_responses_api=job.api == "responses",
        extra_body=job.flags,
    ).bind_tools([python])
    messages = [HumanMessage(QUESTION)]
    while True:
        if job.stream:
            first, *rest = [chunk async for chunk in model.astream(messages)]
            message = first + rest
        else:
            message = await model.ainvoke(messages)
        if not message.tool_calls:
            return message.text
        messages += [message, *map(python.invoke, message.tool_calls)]


drive(converse)
