"""Opening the registry that the settings name."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from schemas.errors import UserError
from schemas.registry.cache import SchemaCache
from schemas.registry.settings import RegistrySettings

if TYPE_CHECKING:
    from schemas.registry.client import Client


class Registry(NamedTuple):
    client: "Client"
    schemas_of: Callable[[str], SchemaCache]
    """Takes a topic's name. One id can mean different schemas in two topics."""


def open_registry(settings: RegistrySettings) -> Registry | None:
    """None if there is none. It asks the registry nothing yet.

    A process has one, so that a worker still knows its schemas when it joins its group again or
    repairs a campaign, even if the registry is down by then.
    """
    if not settings.schema_registry_url:
        return None
    return _open(tuple((name, getattr(settings, name)) for name in RegistrySettings.model_fields))


@cache
def _open(settings: tuple[tuple[str, object], ...]) -> Registry:
    try:
        from schemas.registry.client import Client
        from schemas.registry.decoders import load_decoder
    except ImportError as error:
        raise UserError(
            f"ADBANDIT_SCHEMA_REGISTRY_URL needs {error.name}, which is not installed: "
            "install adbandit with its [registry] extra"
        ) from None
    client = Client(RegistrySettings.model_validate(dict(settings)))

    @cache
    def schemas_of(topic: str) -> SchemaCache:
        # This is the subject that Confluent's serializers use by default.
        return SchemaCache(partial(load_decoder, client, f"{topic}-value"))

    return Registry(client, schemas_of)
