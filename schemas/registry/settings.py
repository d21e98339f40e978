"""How to reach the schema registry."""

from typing import Self
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import BaseModel, FilePath, SecretStr, field_validator, model_validator


class RegistrySettings(BaseModel):
    schema_registry_url: SecretStr | None = None
    schema_registry_username: str | None = None
    schema_registry_password: SecretStr | None = None
    schema_registry_ca_file: FilePath | None = None
    schema_registry_cert_file: FilePath | None = None
    schema_registry_key_file: FilePath | None = None

    @field_validator("schema_registry_url")
    @classmethod
    def _http_urls(cls, value: SecretStr | None) -> SecretStr | None:
        try:
            valid = all(map(_is_http, _split(value)))
        except ValueError:
            valid = False
        if not valid:
            raise ValueError(
                "must look like https://user:password@host:8081, or several with commas between "
                "them, with special characters in the password percent-encoded"
            )
        return value

    @model_validator(mode="after")
    def _whole_logins(self) -> Self:
        login = self.schema_registry_login
        if self.schema_registry_url and any(login) and not all(login):
            raise ValueError(
                "ADBANDIT_SCHEMA_REGISTRY_USERNAME and ADBANDIT_SCHEMA_REGISTRY_PASSWORD go "
                "together, unless ADBANDIT_SCHEMA_REGISTRY_URL has the other"
            )
        if self.schema_registry_key_file and not self.schema_registry_cert_file:
            raise ValueError(
                "ADBANDIT_SCHEMA_REGISTRY_KEY_FILE needs ADBANDIT_SCHEMA_REGISTRY_CERT_FILE"
            )
        return self

    @property
    def schema_registry_addresses(self) -> list[str]:
        """The URLs without their logins, and so safe to print."""
        return [
            f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
            for url in _split(self.schema_registry_url)
        ]

    @property
    def schema_registry_login(self) -> tuple[str, str]:
        """The user and the password, each from the URL if it is there. Both may be empty."""
        url = next((url for url in _split(self.schema_registry_url) if url.username), urlsplit(""))
        password = self.schema_registry_password or SecretStr("")
        return (
            unquote(url.username or "") or self.schema_registry_username or "",
            unquote(url.password or "") or password.get_secret_value(),
        )


def _split(urls: SecretStr | None) -> list[SplitResult]:
    return [urlsplit(url.strip()) for url in urls.get_secret_value().split(",")] if urls else []


def _is_http(url: SplitResult) -> bool:
    # An @ in the path, a query or a fragment means that a bare / ? or # cut a password in two.
    cut_short = "@" in url.path or url.query or url.fragment
    return (
        url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and not cut_short
    )
