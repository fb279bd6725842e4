"""Copy a SmolLM2 checkpoint, adding the templates with which transformers writes tools and reads calls.

usage: smol_with_tools.py HuggingFaceTB/SmolLM2-360M-Instruct FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
]
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "tool_calls": {
            "open_pattern": r"\s*<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close_pattern": r"\s*<\|im_end\|>", "content": "text"},
    },
}


def copy_with_tools(repo, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        shutil.copyfile(hf_hub_download(repo, name), folder / name)
    config_file = folder / "tokenizer_config.json"
    config = json.loads(config_file.read_text())
    config["chat_template"] = Path(__file__).with_name("tools-chatml.jinja").read_text()
    config["response_template"] = RESPONSE_TEMPLATE
    config_file.write_text(json.dumps(config, indent=2))


if __name__ == "__main__":
    copy_with_tools(sys.argv[1], Path(sys.argv[2]))
