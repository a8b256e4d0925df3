"""Where the user's pip and uv would look for packages, and how they would connect."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from willrun._index.problems import IndexProblem
from willrun._model.documents import parse_toml
from willrun._model.errors import UnreadableError
from willrun._tree.inputs import read_input

_TRUE = ("1", "true", "yes", "on", "y", "t")


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """Index and connection settings. Addresses may hold credentials, so it has no `repr`."""

    index: str | None = None
    """None for the default index."""
    extra: tuple[str, ...] = ()
    """Indexes whose releases are pooled with those of `index`, as pip does."""
    ahead: tuple[str, ...] = ()
    """Indexes of which the first that has a project is its only source, as uv does."""
    pinned: Mapping[str, str] = field(default_factory=dict)
    """Projects that come from one index alone."""
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    offline: bool = False
    proxy: str | None = None
    certificates: str | None = None
    client_certificate: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    timeout: float = 30
    retries: int = 2
    reuse_unhashed: bool = True
    """Whether a download without a hash may be used again, if its server says that it has not changed."""
    variables: Mapping[str, str] = field(default_factory=dict)


def read_settings(variables: Mapping[str, str]) -> Settings:
    """Read pip's and uv's settings. Variables win over files, uv wins over pip at each level, and lists add up."""
    from_files = _pip_files(variables)
    from_variables = {
        name[4:].lower().replace("_", "-"): value for name, value in variables.items() if name[:4] == "PIP_" and value
    }
    certificates = (variables.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))
    settings = Settings(variables=variables, certificates=next(filter(None, certificates), None))
    settings = _with_pip(settings, from_files | from_variables)
    for path, table in reversed(list(_uv_files(variables))):
        settings = with_uv(settings, table, path)
    settings = replace(settings, index=from_variables.get("index-url", settings.index))
    return with_uv(settings, _uv_variables(variables), "")


def _config_folders(variables: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The system's folders and the user's."""
    home = variables.get("HOME") or variables.get("USERPROFILE")
    user = [variables.get("APPDATA"), variables.get("XDG_CONFIG_HOME") or (home and f"{home}/.config")]
    if sys.platform == "darwin" and home:
        user.insert(0, f"{home}/Library/Application Support")
    system = [variables.get("PROGRAMDATA"), *variables.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)]
    return list(filter(None, system)), list(filter(None, user))


def _pip_files(variables: Mapping[str, str]) -> dict[str, str]:
    chosen = variables.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return {}
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    system, user = _config_folders(variables)
    paths = [*(f"{folder}/pip/{name}" for folder in system), f"/etc/{name}"]
    if not (chosen and os.path.exists(chosen)):
        if home := variables.get("HOME"):
            paths.append(f"{home}/.pip/{name}")
        paths += [f"{folder}/pip/{name}" for folder in user]
    if prefix := variables.get("VIRTUAL_ENV") or variables.get("CONDA_PREFIX"):
        paths.append(f"{prefix}/{name}")
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in filter(os.path.isfile, [*paths, chosen or ""]):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            # The parser's message quotes the line, which may hold a password.
            raise IndexProblem(f"{path}: not a valid pip configuration") from None
        for section in filter(parser.has_section, sections):
            sections[section] |= {key.replace("_", "-").lstrip("-"): value for key, value in parser.items(section)}
    return {key: value for key, value in (sections["global"] | sections["install"]).items() if value}


def _number(text: object, default: float) -> float:
    return float(str(text)) if re.fullmatch(r"\d{1,6}(\.\d+)?", str(text)) else default


def _with_pip(settings: Settings, values: Mapping[str, str]) -> Settings:
    return replace(
        settings,
        index=values.get("index-url"),
        extra=tuple(values.get("extra-index-url", "").split()),
        find_links=tuple(values.get("find-links", "").split()),
        no_index=values.get("no-index", "").lower() in _TRUE,
        proxy=values.get("proxy"),
        certificates=values.get("cert", settings.certificates),
        client_certificate=values.get("client-cert", settings.variables.get("SSL_CLIENT_CERT")),
        trusted_hosts=tuple(values.get("trusted-host", "").split()),
        timeout=_number(values.get("timeout", values.get("default-timeout")), 0) or settings.timeout,
        retries=int(_number(values.get("retries"), settings.retries)),
    )


def _uv_files(variables: Mapping[str, str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The project's table, the user's and the system's."""
    if chosen := variables.get("UV_CONFIG_FILE"):
        yield chosen, _toml(chosen)
        return
    if variables.get("UV_NO_CONFIG", "").lower() in _TRUE:
        return
    here = Path(os.path.realpath(os.curdir)) if os.path.exists(os.curdir) else Path("/")
    for folder in (here, *here.parents):
        if os.path.isfile(path := str(folder / "uv.toml")):
            yield path, _toml(path)
            break
        if os.path.isfile(path := str(folder / "pyproject.toml")):
            try:
                table = _toml(path)["tool"]["uv"]
            except (IndexProblem, KeyError, TypeError):
                continue
            yield path, table
            break
    system, user = _config_folders(variables)
    for folders in (user, [*system, "/etc"]):
        if found := next(filter(os.path.isfile, (f"{folder}/uv/uv.toml" for folder in folders)), None):
            yield found, _toml(found)


def _toml(path: str) -> dict[str, Any]:
    try:
        return {} if path == os.devnull else parse_toml(read_input(path, 8 << 20))
    except UnreadableError as error:
        raise IndexProblem(str(error)) from None
    except ValueError as error:
        raise IndexProblem(f"{path}: not valid TOML ({error})") from None


def _uv_variables(variables: Mapping[str, str]) -> dict[str, Any]:
    def entry(text: str) -> dict[str, Any]:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        return {"name": named[1], "url": named[2]} if named else {"url": text}

    default = variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL")
    return {
        "index": [
            *map(entry, variables.get("UV_INDEX", "").split()),
            *([entry(default) | {"default": True}] if default else []),
        ],
        "extra-index-url": variables.get("UV_EXTRA_INDEX_URL", "").split(),
        "find-links": variables.get("UV_FIND_LINKS", "").replace(",", " ").split(),
        "index-strategy": variables.get("UV_INDEX_STRATEGY"),
        "allow-insecure-host": variables.get("UV_INSECURE_HOST", "").split(),
        "no-index": variables.get("UV_NO_INDEX", "").lower() in _TRUE,
        "offline": variables.get("UV_OFFLINE", "").lower() in _TRUE,
        "timeout": variables.get("UV_HTTP_TIMEOUT"),
        "retries": variables.get("UV_HTTP_RETRIES"),
    }


def uv_index_url(entry: Mapping[str, Any], path: str, variables: Mapping[str, str]) -> str:
    """The address of an `[[index]]` table, with the credentials that uv's variables give for its name."""
    url = _relative_to(path, entry["url"])
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", entry.get("name", "")).upper()
    user, password = (quote(variables.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    return re.sub("://(?:[^/]*@)?", f"://{user}:{password}@", url, count=1) if user or password else url


def _relative_to(path: str, location: str) -> str:
    is_url = "://" in location or location.startswith("file:")
    return location if is_url else os.path.join(os.path.dirname(path), os.path.expanduser(location))


def with_uv(settings: Settings, table: Mapping[str, Any], path: str) -> Settings:
    """Lay a table of uv's settings, from the file at `path`, over others."""
    try:
        table = {**table, **table.get("pip", {})}
        index = _relative_to(path, table["index-url"]) if table.get("index-url") else settings.index
        ahead, flat = [], [_relative_to(path, location) for location in table.get("find-links", ())]
        for entry in table.get("index", ()):
            url = uv_index_url(entry, path, settings.variables)
            if entry.get("explicit"):
                continue
            if entry.get("format") == "flat":
                flat.append(url)
            elif entry.get("default"):
                index = url
            else:
                ahead.append(url)
        ahead += [*(_relative_to(path, url) for url in table.get("extra-index-url", ())), *settings.ahead]
        pooled = str(table.get("index-strategy")).startswith("unsafe")
        return replace(
            settings,
            index=index,
            ahead=() if pooled else tuple(dict.fromkeys(ahead)),
            extra=(*ahead, *settings.extra) if pooled else settings.extra,
            find_links=(*flat, *settings.find_links),
            no_index=settings.no_index or bool(table.get("no-index")),
            offline=settings.offline or bool(table.get("offline")),
            trusted_hosts=(*settings.trusted_hosts, *map(str, table.get("allow-insecure-host", ()))),
            timeout=_number(table.get("timeout"), 0) or settings.timeout,
            retries=int(_number(table.get("retries"), settings.retries)),
        )
    except (KeyError, TypeError, AttributeError, ValueError):
        raise IndexProblem(f"{path}: uv's index settings there are not valid") from None
