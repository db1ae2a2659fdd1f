"""The model file: strict JSON with a version and a checksum, written whole or not at all."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from glmkit.arrays import quietly
from glmkit.errors import GlmkitError, ModelFileError, NotAvailableError
from glmkit.fitting.model import Model
from glmkit.fitting.record import Record
from glmkit.storage import reader, schema, writer
from glmkit.storage.migration import upgrade
from glmkit.storage.values import Damaged, read_array, require, write_array

FORMAT = "glmkit model"
VERSION = 2


def _compact(content: Any) -> str:
    return json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)


def checksum(model: Any) -> str:
    """It is taken over the content, so that a file may be indented or have its keys sorted."""
    return hashlib.sha256(_compact(model).encode()).hexdigest()


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise GlmkitError(f"path must be the name of a file, such as 'model.json', not {path!r:.80}.")
    return Path(os.path.expanduser(os.fsdecode(path)))


def _replace(path: Path, text: str) -> None:
    """Write beside the file and rename, so that a reader finds the old model or the new and never a part."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ModelFileError(f"{path} is not a regular file. Give a name such as 'model.json'.")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "x", encoding="ascii") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _read(model: Any, functions: Mapping[str, Any], built_in: Iterable[type[Model]]) -> Record:
    # Going through UTF-8 also refuses the broken text that JSON's escapes can spell.
    saved = msgspec.json.decode(msgspec.json.encode(model), type=schema.Model, dec_hook=read_array)
    return reader.read(saved, functions, built_in)


@quietly
def save(record: Record, path: Any) -> None:
    target, family, content = _path(path), record.family, writer.write(record)
    own = {family.link.name: family.link, family.name: family, **record.recipe.request.bindings.functions}
    try:  # a file that could not be loaded is never written
        model = msgspec.to_builtins(content, enc_hook=write_array)
        envelope = {"format": FORMAT, "version": VERSION, "sha256": checksum(model), "model": model}
        text = json.dumps(envelope, separators=(",", ":"))
        _read(model, own, [type(record.model)])
    except (ValueError, msgspec.ValidationError) as error:
        raise NotAvailableError(f"A model file cannot hold this fit: {error}. Use pickle instead.") from None
    try:
        _replace(target, text + "\n")
    except OSError as error:
        raise ModelFileError(
            f"{target} cannot be written: {error.strerror or error}. Check its folder. Nothing was changed."
        ) from error


def _document(path: Path) -> dict[str, Any]:
    foreign = ModelFileError(f"{path} is not a glmkit model file. Give a file that fit.save() wrote.")
    try:
        if path.exists() and not path.is_file():
            raise foreign
        with open(path, "rb") as file:
            if b"{" not in (head := file.read(1024)):  # a large file of another kind is not read to its end
                raise foreign
            content = head + file.read()
    except OSError as error:
        raise ModelFileError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from error
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() not in head:
            raise foreign from None
        raise Damaged(f"it is not complete JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise foreign
    return document


@quietly
def load(path: Any, functions: Mapping[str, Any] | None, built_in: Iterable[type[Model]]) -> Record:
    source = _path(path)
    if not isinstance(functions, Mapping | None):
        raise GlmkitError("functions must be a dict by name, such as {'squash': squash}.")
    try:
        document = _document(source)
        version: Any = document.get("version")
        require(type(version) is int and version >= 1, "it has no version")
        if version > VERSION:
            raise ModelFileError(
                f"{source} has format version {version}, from a newer glmkit. "
                f"This one reads up to version {VERSION}: upgrade it."
            )
        require(checksum(document.get("model")) == document.get("sha256"), "it does not match its checksum")
        return _read(upgrade(document.get("model"), version), functions or {}, built_in)
    except ModelFileError:
        raise
    except (ValueError, msgspec.ValidationError, OverflowError, RecursionError) as error:
        raise ModelFileError(
            f"{source} is damaged: {str(error)[:400].rstrip('.')}. Restore it, or fit and save the model again."
        ) from None
