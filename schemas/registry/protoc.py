"""From a registry's Protobuf schema to descriptors, with Google's own compiler."""

import base64
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc_tools  # noqa: F401 (It runs in another process, but its absence is to show at once.)
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.type import money_pb2

from schemas.errors import UnavailableError

_ROOT = "registered-schema.proto"
_TIMEOUT_SECONDS = 60
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
# Confluent's Java serializer spells a map out as its entry's message, with an option that the
# compiler refuses in text. A harmless one stands in for it until the text is compiled.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\s*=\s*true\s*;")
_STAND_IN = "option no_standard_descriptor_accessor = true;"
# Serializers do not register these files. The compiler finds google/protobuf by itself.
_KNOWN_TO_ALL = [
    f"--proto_path=google/type={Path(money_pb2.__file__).parent}",
    f"--proto_path={Path(__file__).with_name('protos')}",
]


def is_compiled(text: str) -> bool:
    return bool(_BASE64.fullmatch(text))


def compile_schema(text: str, imports: Mapping[str, str]) -> Any:
    """The file's descriptor. Each schema is `.proto` text, or a compiled file in base64."""
    try:
        with TemporaryDirectory() as folder:
            files = _compile(Path(folder), {**imports, _ROOT: text})
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"a Protobuf schema cannot be compiled now: {error}") from None
    # A pool of its own lets each version of a schema use the same names.
    pool = DescriptorPool()
    for file in files:
        _restore_maps(file.message_type)
        pool.Add(file)
    return pool.FindFileByName(_ROOT)


def _compile(folder: Path, schemas: Mapping[str, str]) -> Iterable[Any]:
    compiled, options = FileDescriptorSet(), []
    for number, (name, text) in enumerate(schemas.items()):
        if is_compiled(text):
            compiled.file.append(FileDescriptorProto.FromString(base64.b64decode(text)))
            compiled.file[-1].name = name
        elif re.search("[:=]", name):
            raise ValueError(f"the name of the import {name!r} has a colon or an equals sign")
        else:
            # The name comes from the registry, so it is never used as a path on this machine.
            (folder / str(number)).write_bytes(_MAP_ENTRY.sub(_STAND_IN, text).encode())
            options.append(f"--proto_path={name}={number}")
    (folder / "in").write_bytes(compiled.SerializeToString())
    options += ["--descriptor_set_in=in", "--descriptor_set_out=out", "--include_imports"]
    # In this process, the compiler would write its errors among the logs.
    done = subprocess.run(
        [sys.executable, "-P", "-m", "grpc_tools.protoc", *options, *_KNOWN_TO_ALL, _ROOT],
        cwd=folder,
        capture_output=True,
        timeout=_TIMEOUT_SECONDS,
    )
    lines = done.stderr.decode(errors="replace").splitlines()
    # A compiler that was killed or could not start says nothing about the schema.
    if done.returncode < 0 or done.stderr.startswith(b"Traceback"):
        raise ChildProcessError(lines[-1] if lines else f"signal {-done.returncode}")
    if done.returncode:
        raise ValueError(next((line for line in lines if "warning:" not in line), "protoc failed"))
    return list(FileDescriptorSet.FromString((folder / "out").read_bytes()).file)


def _restore_maps(messages: Iterable[Any]) -> None:
    for message in messages:
        if message.options.no_standard_descriptor_accessor and message.name.endswith("Entry"):
            message.options.map_entry = True
        _restore_maps(message.nested_type)
