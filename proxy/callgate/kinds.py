"""The programs that a backend can be."""

from typing import Literal

Kind = Literal["llama.cpp", "transformers", "tgi", "generic"]
