"""How to reach the schema registry."""

from pydantic import BaseModel, SecretStr


class RegistrySettings(BaseModel):
    schema_registry_url: SecretStr | None = None
