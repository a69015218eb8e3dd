"""An agent's settings: a frozen dataclass whose `Annotated`, `Literal` and `bool` fields are validated."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, cast, get_origin

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from mtamcr_env.errors import MtamcrError, check_name

Fraction = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1000)]
Count = Annotated[int, Field(ge=0, le=10**9)]
PositiveCount = Annotated[int, Field(ge=1, le=10_000)]


@cache
def _get_validators(settings_type: Any) -> dict[str, TypeAdapter[Any]]:
    return {
        field.name: TypeAdapter(cast(Any, field.type))
        for field in fields(settings_type)
        if field.type is bool or get_origin(field.type) in (Annotated, Literal)
    }


@dataclass(frozen=True)
class Settings:
    """The base of every agent's settings. `PRESETS` maps a preset's name to the values that it sets."""

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __post_init__(self) -> None:
        for name, validator in _get_validators(cast(Any, type(self))).items():
            value = getattr(self, name)
            if isinstance(value, np.generic):
                value = value.item()
                object.__setattr__(self, name, value)
            try:
                validator.validate_python(value, strict=True)
            except ValidationError as error:
                raise MtamcrError(f"Invalid setting {name}={value!r}. {error.errors()[0]['msg']}.") from None

    @classmethod
    def create(cls, overrides: Mapping[str, Any], preset: str = "default") -> Self:
        """The defaults, then the values of `preset`, then `overrides`."""
        check_name("preset", preset, ["default", *cls.PRESETS])
        for name in overrides:
            check_name("setting", name, [field.name for field in fields(cls)])
        return cls(**{**cls.PRESETS.get(preset, {}), **overrides})
