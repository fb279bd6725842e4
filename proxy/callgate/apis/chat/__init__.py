"""OpenAI's Chat Completions API."""

from callgate.apis.chat.request import ChatRequest

__all__ = ["ChatRequest"]
