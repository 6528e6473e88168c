"""`str.format`, whose fields may name attributes and items."""

import _string  # type: ignore[import-not-found]
import string
from typing import Any

from canela.capture.hooks import attributes, items, operators, texts
from canela.capture.recorder import Recorder


def format_text(
    recorder: Recorder, method: str, text: str, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    if method == "format_map":
        args, kwargs = [], items.mapping(recorder, *args)
    if (waiting := texts.later(recorder, _format, text, tuple(args), kwargs)) is not None:
        return waiting
    return _Formatter(recorder).vformat(text, args, kwargs)


def _format(text: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return text.format(*args, **kwargs)


class _Formatter(string.Formatter):
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        first, path = _string.formatter_field_name_split(field_name)
        value = self.get_value(first, args, kwargs)
        for is_attribute, key in path:
            value = (attributes.load if is_attribute else items.load)(self.recorder, value, key)
        return value, first

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if conversion is None:
            return value
        return self.recorder.call({"s": str, "r": repr, "a": ascii}[conversion], (value,), {})

    def format_field(self, value: Any, format_spec: str) -> str:
        return str(operators.formatted(self.recorder, value, format_spec, None))
