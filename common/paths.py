"""Telling a URL from a local path. `Path` would take gs://bucket/run for a folder named "gs:"."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from common.errors import InputError

# The config fields that name files or folders, some of them several with commas between.
PATH_FIELDS = (
    *(f"data.{name}" for name in ("root", "features", "text_features", "text_encoder")),
    *(f"data.{name}" for name in ("word_vectors", "pseudo_labels", "tfds_dir", "cache_dir")),
    "train.init_from",
)
# A `Path` keeps only one of the two slashes. A scheme of one letter is a drive on Windows.
_URL = re.compile(r"(^\s*|,\s*)([A-Za-z][A-Za-z0-9+.-]+):/")


def refuse_urls(named: Mapping[str, Any]) -> None:
    """Each value is a path, a list of them, or None. The message omits a URL's password."""
    for name, given in named.items():
        for path in given if isinstance(given, list | tuple) else [given]:
            if isinstance(path, str | os.PathLike) and (url := _URL.search(str(path))):
                raise InputError(_describe_url(name, url[2]))


def refuse_url_fields(fields: Mapping[str, Any]) -> None:
    """Of a flattened config."""
    refuse_urls({name: fields.get(name) for name in PATH_FIELDS})


def as_local(setting: str) -> str:
    """The paths that a release read when a field held URLs, written so as not to look like any."""
    return _URL.sub(r"\1./\2:/", setting)


def _describe_url(name: str, scheme: str) -> str:
    message = (
        f"{name} is a URL ({scheme}://...), and must be a local path. Copy the files here, or "
        "mount their storage as a folder"
    )
    if os.access(folder := Path(f"{scheme}:").absolute(), os.F_OK):
        return f"{message}. For files in the local folder {folder}, give their absolute path"
    return message
