"""The base of every table of settings, in a job file, a cluster profile or a command's flags."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class Table(BaseModel):
    """Validated settings that cannot change, and that refuse keys they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        wanted = cls.model_fields[str(info.field_name)].annotation
        has_flag = any(isinstance(item, bool) for item in items_of(value))
        if has_flag and bool not in (wanted, *get_args(wanted)):
            raise ValueError("true and false are not values for this key")
        return value


def items_of(value: Any) -> list | tuple:
    """Return a setting's items; a lone value is one."""
    return value if isinstance(value, list | tuple) else [value]
