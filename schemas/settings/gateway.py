"""The settings of `adbandit serve`."""

from pydantic import BaseModel, Field, SecretStr, field_validator

from schemas.times import parse_duration

_LONGEST_DEADLINE_MS = 60_000


class GatewaySettings(BaseModel):
    gateway_deadline: str = "200ms"
    gateway_max_requests: int = Field(1000, ge=1)
    gateway_token: SecretStr | None = None

    @field_validator("gateway_deadline")
    @classmethod
    def _deadline(cls, value: str) -> str:
        if not 0 < parse_duration(value) <= _LONGEST_DEADLINE_MS:
            raise ValueError("must be from 1ms to 1m")
        return value

    @field_validator("gateway_token")
    @classmethod
    def _token(cls, value: SecretStr | None) -> SecretStr | None:
        if value is None:
            return None
        token = value.get_secret_value().strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("must be printable ASCII, as `openssl rand -hex 32` gives")
        return SecretStr(token)
