"""The settings of `adbandit serve`."""

from pydantic import BaseModel


class GatewaySettings(BaseModel):
    gateway_deadline: str = "200ms"
