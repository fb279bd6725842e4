"""Anthropic's Messages API: its request checks, and its translation between content blocks and calls."""

from callgate.apis.messages.request import CountTokensRequest, MessagesRequest

__all__ = ["CountTokensRequest", "MessagesRequest"]
