"""What each kind of backend answers to a GET. callgate recognises a backend by these."""

from tests.support.answers import Answer, whole

_LLAMA_HEADERS = {"Server": "llama.cpp"}
_UVICORN_HEADERS = {"Server": "uvicorn"}


def models(*names, owner="library", **options):
    """An answer to GET /v1/models."""
    data = [{"id": name, "object": "model", "created": 1, "owned_by": owner} for name in names]
    return whole({"object": "list", "data": data}, **options)


def pages_of(kind):
    return {"llama.cpp": _llama, "transformers": _transformers, "tgi": _tgi, "generic": _generic}[kind]()


def not_found(kind):
    if kind == "llama.cpp":
        error = {"message": "File Not Found", "type": "not_found_error", "code": 404}
        return whole({"error": error}, 404, headers=_LLAMA_HEADERS)
    if kind == "transformers":
        return whole({"detail": "Not Found"}, 404, headers=_UVICORN_HEADERS)
    return Answer(status=404, content_type=None)


def _llama():
    health = whole({"status": "ok"}, headers=_LLAMA_HEADERS)
    listing = models("m", owner="llamacpp", headers=_LLAMA_HEADERS)
    props = {"default_generation_settings": {"n_ctx": 8192}, "total_slots": 4, "build_info": "b9222"}
    return {
        "/": Answer(b"<!doctype html><title>llama.cpp</title>", 200, "text/html", _LLAMA_HEADERS),
        "/health": health,
        "/v1/health": health,
        "/models": listing,
        "/v1/models": listing,
        "/props": whole(props, headers=_LLAMA_HEADERS),
        "/slots": whole([{"id": 0, "is_processing": False}], headers=_LLAMA_HEADERS),
    }


def _transformers():
    routes = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/load_model", "/reset", "/health"]
    openapi = {"openapi": "3.1.0", "info": {"title": "FastAPI"}, "paths": {route: {} for route in routes}}
    return {
        "/health": whole({"status": "ok"}, headers=_UVICORN_HEADERS),
        "/v1/models": models("m", owner="", headers=_UVICORN_HEADERS),
        "/openapi.json": whole(openapi, headers=_UVICORN_HEADERS),
        "/load_model": whole({"detail": "Method Not Allowed"}, 405, headers=_UVICORN_HEADERS),
    }


def _tgi():
    info = {"model_id": "m", "router": "text-generation-router", "version": "3.3.7", "max_total_tokens": 4096}
    return {"/health": Answer(content_type=None), "/info": whole(info), "/v1/models": models("m", owner="m")}


def _generic():
    return {"/v1/models": models("m")}
