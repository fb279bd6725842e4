"""An MCP tool's result as text, which is all that a model's tool result can hold on every API."""

import mcp.types as wire

from callgate import jsontext


def result_text(result: wire.CallToolResult) -> str:
    pieces = [_block_text(block) for block in result.content]
    has_text = any(isinstance(block, wire.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:  # A text block usually repeats it.
        pieces.append(jsontext.dumps(result.structured_content).decode())
    text = "\n".join(filter(None, pieces)) or "(no output)"
    return f"The tool failed: {text}" if result.is_error else text


def _block_text(block: wire.ContentBlock) -> str:
    match block:
        case wire.TextContent():
            return block.text
        case wire.ImageContent() | wire.AudioContent():
            return _not_shown(block.type, block.mime_type, block.data)
        case wire.ResourceLink():
            return f"[link to {block.name}: {block.uri}]"
        case wire.EmbeddedResource(resource=resource):
            if isinstance(resource, wire.TextResourceContents):
                return f"[resource {resource.uri}]\n{resource.text}"
            return _not_shown(f"resource {resource.uri}", resource.mime_type, resource.blob)


def _not_shown(what: str, mime_type: str | None, base64: str) -> str:
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[{what} ({mime_type or 'unknown type'}, {size} bytes), which can't be shown as text]"
