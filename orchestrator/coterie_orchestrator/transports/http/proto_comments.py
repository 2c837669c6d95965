"""Looks up the comments of the protos.

Generated Python modules omit comments, so `make stubs` also saves a descriptor set that has them.
"""

import functools
from importlib import resources
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet


def get_comment(full_name: str) -> str:
    """Return the leading comment of a definition such as `coterie.v1.Run.id`, as one line."""
    return _load_comments()[full_name]


@functools.cache
def _load_comments() -> dict[str, str]:
    descriptor_set = resources.files("coterie.v1").joinpath("descriptors.binpb").read_bytes()
    comments = {}
    for file in FileDescriptorSet.FromString(descriptor_set).file:
        for location in file.source_code_info.location:
            if not location.leading_comments or len(location.path) % 2:
                continue
            # The path from the file to a definition is a sequence of (field number, index) pairs.
            definition: Any = file
            names = [file.package]
            for field_number, index in zip(location.path[::2], location.path[1::2], strict=True):
                field = definition.DESCRIPTOR.fields_by_number[field_number]
                definition = getattr(definition, field.name)[index]
                names.append(definition.name)
            comments[".".join(names)] = " ".join(location.leading_comments.split())
    return comments
