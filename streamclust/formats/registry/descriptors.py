"""Builds Protobuf's descriptors from a registry's schemas, whether compiled or as text."""

import base64
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from streamclust.errors import UserError
from streamclust.formats.registry.client import Schema, SchemaError

_ROOT = "(schema).proto"  # A name that no import is likely to have.
_IMPORT = re.compile(r"""\bimport\s+(?:\w+\s+)?["']([^"']+)["']""")

# A schema may import Google's and Confluent's files without a reference. Google's come with the
# libraries, and these declare what Confluent's do.
_GOOGLE_FILE = re.compile(r"google/(protobuf|type)/\w+\.proto")
_CONFLUENT_FILES = {
    "confluent/meta.proto": """
        syntax = "proto3";
        package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta {
            string doc = 1; map<string, string> params = 2; repeated string tags = 3;
            repeated Rule rules = 4;
        }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }
    """,
    "confluent/type/decimal.proto": """
        syntax = "proto3";
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
    "confluent/types/decimal.proto": """
        syntax = "proto3";
        import public "confluent/type/decimal.proto";
    """,
}


def file_descriptor(schema: Schema, references: Iterable[tuple[str, Schema]]) -> FileDescriptor:
    """The descriptor of `schema`, in a pool of its own, since its versions share type names."""
    files: dict[str, FileDescriptorProto] = {}  # Each comes after those that it imports.
    for name, each in (*references, (_ROOT, schema)):
        _add(files, name, each.text)
    pool = DescriptorPool()
    try:
        for file in files.values():
            pool.AddSerializedFile(file.SerializeToString())
    except TypeError as error:
        raise SchemaError(str(error)) from None
    root: FileDescriptor = pool.FindFileByName(_ROOT)
    return root


def _add(files: dict[str, FileDescriptorProto], name: str, text: str) -> None:
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except ValueError, DecodeError:
        _add_built_in(files, _IMPORT.findall(text))
        file = _compile(text, files.values())
    _add_built_in(files, file.dependency)
    file.name = name
    files.setdefault(name, file)


def _add_built_in(files: dict[str, FileDescriptorProto], imports: Iterable[str]) -> None:
    for name in imports:
        if name in _CONFLUENT_FILES and name not in files:
            _add(files, name, _CONFLUENT_FILES[name])
        elif _GOOGLE_FILE.fullmatch(name) and name not in files:
            with suppress(ImportError):  # The file that imports it is then refused, by name.
                module = import_module(name.replace(".proto", "_pb2").replace("/", "."))
                file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
                _add_built_in(files, file.dependency)
                files[name] = file


def _compile(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    """Run protoc, in a process of its own because it reports errors only to standard error."""
    with TemporaryDirectory() as folder:
        Path(folder, _ROOT).write_bytes(text.encode(errors="replace"))
        Path(folder, "imports").write_bytes(FileDescriptorSet(file=imports).SerializeToString())
        command = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", _ROOT]
        command += ["--descriptor_set_in=imports", "--descriptor_set_out=compiled"]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        if done.returncode == 0:
            return FileDescriptorSet.FromString(Path(folder, "compiled").read_bytes()).file[0]
    faults = [line for line in done.stderr.splitlines() if line.startswith(_ROOT)]
    if not faults:  # The schema is not to blame, so its values must not be rejected.
        raise UserError(f"cannot run protoc: {done.stderr.strip().rpartition('\n')[2]}")
    raise SchemaError(f"it does not compile ({faults[0].removeprefix(_ROOT).lstrip(': ')})")
