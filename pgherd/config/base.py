"""What every section of the settings is built from."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    SerializationInfo,
    ValidationInfo,
    WithJsonSchema,
    WrapSerializer,
    field_validator,
)
from pydantic.fields import FieldInfo

MASK = "**********"
NAME_BYTES = 63  # PostgreSQL cuts longer names
MAX_COUNT = 2**31 - 1
MAX_SECONDS = 10 * 365 * 86400
MAX_BYTES = 2**40

_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 2**10, "kib": 2**10, "mb": 2**20, "mib": 2**20, "gb": 2**30, "gib": 2**30}
_QUANTITY = re.compile(r"\s*([0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]{1,2})?|\.[0-9]+)\s*([a-z]*)\s*")


def setting(default: Any, description: str, *, live: bool = True, remote: bool = True, **limits: Any) -> Any:
    """Declare a setting; `limits` go to pydantic's `Field`.

    `live=False`: it cannot change while pgherd runs. `remote=False`: it cannot change over REST, because
    it names files, code or SQL, or can weaken authentication or TLS. Both cover all that a table holds.
    A callable `default` is a factory.
    """
    marks: dict[str, Any] = {"x-live": live, "x-remote": live and remote}
    if callable(default):
        return Field(default_factory=default, description=description, json_schema_extra=marks, **limits)
    return Field(default, description=description, json_schema_extra=marks, **limits)


def format_key(path: Sequence[str | int]) -> str:
    """As in TOML: `users."first.last".password`; an index is written `backends[0]`."""
    key = ""
    for part in path:
        if isinstance(part, int):
            key += f"[{part}]"
        else:
            key += "." + (part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else json.dumps(part))
    return key.removeprefix(".")


def _has_mark(field: FieldInfo, mark: str) -> bool:
    marks = field.json_schema_extra
    return not isinstance(marks, dict) or bool(marks.get(mark, True))


def is_live(field: FieldInfo) -> bool:
    return _has_mark(field, "x-live")


def is_remote(field: FieldInfo) -> bool:
    return _has_mark(field, "x-remote")


def alternatives(annotation: Any) -> Iterator[Any]:
    """The plain types that an annotation allows, with unions and `Annotated` unwrapped."""
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from alternatives(get_args(annotation)[0])
    elif origin in (Union, UnionType):
        for member in get_args(annotation):
            yield from alternatives(member)
    elif annotation is not type(None):
        yield annotation


def _check_text(value: Any) -> None:
    """Texts end up as C strings in UTF-8."""
    if isinstance(value, list | tuple):
        for item in value:
            _check_text(item)
    elif isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise ValueError("must be valid Unicode, without NUL characters")


class Section(BaseModel):
    """A table of settings: immutable, and closed to unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        """Forgive the case and spacing of a choice, but do not take `true` for 1."""
        _check_text(value)
        kinds = list(alternatives(cls.model_fields[info.field_name or ""].annotation))
        if isinstance(value, str) and all(get_origin(kind) is Literal or kind is bool for kind in kinds):
            return value.strip().lower()
        if isinstance(value, bool) and all(kind in (int, float) for kind in kinds):
            raise ValueError("must be a number, not true or false")
        return value


def _parse_quantity(value: Any, units: dict[str, Any], most: int, allowed: str) -> float:
    number: float = math.nan
    if isinstance(value, int | float) and not isinstance(value, bool):
        number = value
    elif isinstance(value, str) and (match := _QUANTITY.fullmatch(value.lower())) and match[2] in units:
        number = float(match[1]) * units[match[2]]
    if not 0 <= number <= most:
        raise ValueError(f"must be {allowed}")
    return number


def parse_duration(value: Any) -> float:
    allowed = 'seconds, or a number with us, ms, s, min, h or d, such as "200ms", from 0 to ten years'
    return round(float(_parse_quantity(value, _SECONDS, MAX_SECONDS, allowed)), 9)


def parse_size(value: Any) -> int:
    allowed = 'bytes, or a number with kB, MB or GB, such as "64MB", from 0 to 1024GB'
    return math.ceil(_parse_quantity(value, _BYTES, MAX_BYTES, allowed))


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def _split_text(value: Any) -> Any:
    if isinstance(value, str):
        value = [part for part in value.split(",") if part.strip()]
    if isinstance(value, list | tuple):
        return [part.strip() if isinstance(part, str) else part for part in value]
    return value


def _check_name(name: str) -> str:
    _check_text(name)
    if not 0 < len(name.encode()) <= NAME_BYTES:
        raise ValueError(f"a name must have 1 to {NAME_BYTES} bytes")
    return name


def reveals(info: SerializationInfo) -> bool:
    """Whether this dump was asked for the secrets themselves."""
    return bool(info.context and info.context.get("reveal"))


def _dump_secret(secret: SecretStr, _handler: Any, info: SerializationInfo) -> str:
    return secret.get_secret_value() if reveals(info) else MASK


def _check_secret(secret: SecretStr) -> SecretStr:
    if secret.get_secret_value() == MASK:
        raise ValueError("is masked, and there is no secret to keep: give the real one")
    return secret


def _quantity_schema(kind: str, unit: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": kind, "minimum": 0}, {"type": "string"}], "x-unit": unit})


Duration = Annotated[float, BeforeValidator(parse_duration), _quantity_schema("number", "seconds")]
Size = Annotated[int, BeforeValidator(parse_size), _quantity_schema("integer", "bytes")]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Positive = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Port = Annotated[int, Field(ge=0, le=65535)]
Name = Annotated[str, AfterValidator(_check_name)]
Secret = Annotated[SecretStr, AfterValidator(_check_secret), WrapSerializer(_dump_secret)]
# A list, or one string with commas.
TextList = Annotated[tuple[str, ...], BeforeValidator(_split_text)]


class _NamesFile:
    """Marks a path: if it is relative, and in a settings file, it starts from that file's directory."""


NAMES_FILE = _NamesFile()
FilePath = Annotated[str, Field(min_length=1), NAMES_FILE]
