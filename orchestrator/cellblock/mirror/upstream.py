"""The operator's package indexes, as their pip is set up."""

import configparser
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import platformdirs
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from cellblock.core.errors import RequestFailed

_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@dataclass(frozen=True)
class Index:
    url: str = field(repr=False)
    """Without credentials, and ending in a slash."""
    login: tuple[str, str] | None = field(repr=False)

    @property
    def private(self) -> bool:
        """Only the default index is known to be public: many a company's asks for no password."""
        return self.login is not None or self.url != PYPI_SIMPLE_ENDPOINT


@dataclass(frozen=True, repr=False)
class Upstream:
    indexes: tuple[Index, ...]
    cert: str | None
    client_cert: str | None
    proxy: str | None
    trusted_hosts: tuple[str, ...]
    timeout: float


def read_upstream(environ: Mapping[str, str]) -> Upstream:
    try:
        options = _options(environ)
        urls = [options.get("index-url", PYPI_SIMPLE_ENDPOINT)]
        urls += options.get("extra-index-url", "").split()
        if options.get("no-index", "").lower() in ("1", "true", "yes", "on"):
            urls = []
        return Upstream(
            indexes=tuple(_index(url) for url in urls if url.startswith(("http://", "https://"))),
            cert=os.path.expanduser(options.get("cert", "")) or None,
            client_cert=os.path.expanduser(options.get("client-cert", "")) or None,
            proxy=options.get("proxy"),
            trusted_hosts=tuple(options.get("trusted-host", "").split()),
            timeout=float(options.get("timeout", 30)),
        )
    except (configparser.Error, ValueError):
        # The parser's own message quotes the line, which may hold a password.
        raise RequestFailed(
            "The package mirror cannot read the node's pip settings; check `pip config list`."
        ) from None


def _index(url: str) -> Index:
    parts = urlsplit(url)
    login = None
    if parts.username is not None:
        login = (unquote(parts.username), unquote(parts.password or ""))
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return Index(bare.rstrip("/") + "/", login)


def _options(environ: Mapping[str, str]) -> dict[str, str]:
    """As pip ranks them: variables over `[install]` over `[global]`, later files over earlier."""
    parser = configparser.RawConfigParser()
    parser.read(_files(environ), encoding="utf-8-sig")
    sections = [parser.items(name) for name in ("global", "install") if parser.has_section(name)]
    variables = [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    options = {}
    for name, value in (pair for pairs in (*sections, variables) for pair in pairs):
        key = name.lower().replace("_", "-").removeprefix("--")
        if value.strip():
            options[_ALIASES.get(key, key)] = value.strip()
    return options


def _files(environ: Mapping[str, str]) -> list[Path]:
    named = environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    shared = [*platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep), "/etc"]
    own = [Path.home() / ".pip", Path.home() / ".config/pip", platformdirs.user_config_path("pip")]
    folders: list[str | Path] = [
        *shared,
        *([] if named and Path(named).exists() else own),
        sys.prefix,
    ]
    return [*(Path(folder, "pip.conf") for folder in folders), *([Path(named)] if named else [])]
