"""What `explain` returns for a function that runs in Python."""

import html
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, repr=False)
class Refusal:
    text: str

    def __repr__(self) -> str:
        return self.text

    def html(self) -> str:
        return f'<!doctype html><meta charset="utf-8"><pre>{html.escape(self.text)}</pre>'

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html(), "utf-8", "replace")
