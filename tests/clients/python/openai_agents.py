import agents
from driver import QUESTION, drive
from openai import AsyncOpenAI

agents.set_tracing_disabled(True)
MODELS = {"chat": agents.OpenAIChatCompletionsModel, "responses": agents.OpenAIResponsesModel}


async def converse(job):
    async with AsyncOpenAI(base_url=f"{job.url}/v1", api_key="none") as client:
        agent = agents.Agent(
            name="coder",
            model=MODELS[job.api](job.model, client),
            model_settings=agents.ModelSettings(extra_body=job.flags),
            tools=[agents.function_tool(job.python)],
        )
        if not job.stream:
            return (await agents.Runner.run(agent, QUESTION)).final_output
        run = agents.Runner.run_streamed(agent, QUESTION)
        async for event in run.stream_events():
            if event.type == "raw_response_event":
                job.frames.append(event.data.to_dict(warnings=False))
        return run.final_output


drive(converse)
