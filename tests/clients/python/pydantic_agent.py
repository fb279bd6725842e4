from driver import QUESTION, drive
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider


def model_for(job):
    if job.api == "messages":
        return AnthropicModel(job.model, provider=AnthropicProvider(base_url=job.url, api_key="none"))
    model = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel}[job.api]
    return model(job.model, provider=OpenAIProvider(base_url=f"{job.url}/v1", api_key="none"))


async def read_events(_context, events):
    async for _ in events:
        pass


async def converse(job):
    settings = {"max_tokens": 100, "extra_body": job.flags}
    agent = Agent(model_for(job), tools=[job.python], model_settings=settings)
    result = await agent.run(QUESTION, event_stream_handler=read_events if job.stream else None)
    return result.output


drive(converse)
