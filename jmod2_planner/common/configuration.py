"""The base class of every configuration section."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from jmod2_planner.common.errors import ConfigurationError, suggest_name


class ConfigModel(BaseModel):
    """Immutable parameters, validated on construction."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            name = ".".join(map(str, first_error["loc"]))
            raise ConfigurationError(f"Parameter '{name}' is {first_error['input']!r}. {first_error['msg']}.") from None

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_names(cls, values: Any) -> Any:
        for name, value in values.items() if isinstance(values, dict) else ():
            if name not in cls.model_fields:
                raise ConfigurationError(f"Unknown parameter '{name}'. {suggest_name(str(name), cls.model_fields)}")
            if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
                raise ConfigurationError(f"Parameter '{name}' is {value}, but it does not take a boolean.")
        return values
