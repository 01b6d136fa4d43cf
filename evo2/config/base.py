"""The base class and the number types of all settings."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


NonNegativeInt = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
PositiveInt = Annotated[NonNegativeInt, Field(ge=1)]
NonNegativeFloat = Annotated[float, BeforeValidator(_not_boolean), Field(ge=0)]
PositiveFloat = Annotated[NonNegativeFloat, Field(gt=0)]
Fraction = Annotated[NonNegativeFloat, Field(le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
