"""Reads an agent's YAML file. No message quotes a value, which might be a key."""

import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from pytest_dsbench.agents.combinations import Combination, combinations_of, plain_key
from pytest_dsbench.agents.config import CommandConfig, as_variables
from pytest_dsbench.core.errors import DataError, SettingsError
from pytest_dsbench.providers.config import NATIVE, ModelConfig
from pytest_dsbench.store.data import read_text
from pytest_dsbench.util.text import suggestion

MAX_BYTES = 1 << 20
MAX_ALIASES = 20
_TAG = "tag:yaml.org,2002:"
_IMPLICIT = ("str", "int", "float", "bool", "null", "timestamp", "value")
_NUMBER = re.compile(r"[-+]?((0|[1-9][\d_]*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_SECTIONS = ("prices", "limits", "model", "install")


class _Loader(yaml.SafeLoader):
    """Keeps scalars as typed, for each key's own type to read: to YAML, 3.10 is 3.1, 007 is 7, and 1e-2 is text."""

    def construct_document(self, node: yaml.Node) -> Any:
        _keep_as_typed(node, set(), is_json=False)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _keep_as_typed(node: yaml.Node, seen: set[int], *, is_json: bool) -> None:
    """``extra_body`` has no types of its own, so there JSON's numbers and YAML's truth values count."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            key.tag = key.tag if key.tag == f"{_TAG}merge" or not isinstance(key, yaml.ScalarNode) else f"{_TAG}str"
            if value.tag != f"{_TAG}null":
                _keep_as_typed(value, seen, is_json=is_json or plain_key(key.value).partition(".")[0] == "extra_body")
    elif isinstance(node, yaml.SequenceNode):
        for entry in node.value:
            _keep_as_typed(entry, seen, is_json=is_json)
    elif node.tag.removeprefix(_TAG) in _IMPLICIT:
        number = _NUMBER.fullmatch(node.value) if is_json and not getattr(node, "style", None) else None
        if number:
            node.tag = f"{_TAG}int" if node.value.lstrip("+-").replace("_", "").isdecimal() else f"{_TAG}float"
        elif not (is_json and node.tag in (f"{_TAG}bool", f"{_TAG}null")):
            node.tag = f"{_TAG}str"


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}


def named_model(name: str, provider: object = None) -> dict[str, Any]:
    """The keys that ``MODEL`` or ``PROVIDER:MODEL`` stands for. Only a name of the given provider is a prefix."""
    prefix, _, rest = name.partition(":")
    if rest and prefix in NATIVE and provider in (None, prefix):
        return {"provider": prefix, "model": rest}
    return {"model": name}


def is_command_file(path: Path) -> bool:
    return _is_command(_by_key(_parse(path)))


def read_combinations(path: Path) -> list[Combination]:
    """The agents of the file's ``sweep``, if it has one."""
    keys = _by_key(_parse(path))
    try:
        return combinations_of(keys["sweep"]) if "sweep" in keys else []
    except ValueError as problem:
        raise SettingsError(f"{path}: sweep: {problem}.") from None


def read_config(path: Path, model: str = "", combination: Combination | None = None) -> ModelConfig | CommandConfig:
    """``model`` replaces the name of a command agent's model. A file with ``sweep`` needs a ``combination``."""
    given, source = _parse(path), str(path)
    if "sweep" in (keys := _by_key(given)):
        if not combination:
            raise SettingsError(f"{path}: sweep: only pytest's --agent takes several agents. Name a file without it.")
        if len(keys) < len(given):
            raise SettingsError(f"{path}: a key is given twice, in two spellings.")
        if model and {"model", "model.model"} & combination.changes.keys():
            raise SettingsError(f"{path}: sweep: it names the models, so leave out :{model}.")
        del keys["sweep"]
        given, source = combination.applied_to(keys), f"{path}, agent {combination.number} of its sweep"
    if not (keys := _by_key(given)):
        raise SettingsError(f"{path}: an agent file needs a line `model: NAME` or `command: PROGRAM`.")
    is_command = _is_command(keys)
    if is_command and len(keys) == len(given):
        given = _completed(path, keys, model)
    try:
        return (CommandConfig if is_command else ModelConfig).model_validate(given)
    except ValidationError as problems:
        first = problems.errors()[0]
        # Deeper parts of the location may be values, or the names of a union's members.
        depth = 1 + len(list(takewhile(_SECTIONS.__contains__, first["loc"])))
        place = first["loc"][:depth]
        cause = "this key is required" if first["type"] == "missing" else first["msg"].removeprefix("Value error, ")
        cause = "it is empty" if first["type"] == "string_pattern_mismatch" else cause
        parts = [source, ".".join(map(str, place)), cause if cause[-1] in ".?" else f"{cause}."]
        raise SettingsError(": ".join(filter(None, parts))) from None


def _by_key(given: object) -> dict[str, Any]:
    pairs = given.items() if isinstance(given, dict) else ()
    return {plain_key(key): value for key, value in pairs}


def _is_command(keys: Collection[str]) -> bool:
    """Also with a misspelled key, for which the right kind of file has the better suggestion."""
    starts = ("comma", "preset", "install") + ("com", "mounts", "answer") * ("model" not in keys)
    return any(key.startswith(starts) for key in keys)


def _completed(path: Path, own: dict[str, Any], name: str) -> dict[str, Any]:
    """A command agent's keys over those of its preset, with its model as a mapping."""
    base: dict[str, Any] = {}
    if "preset" in own:
        known, preset = presets(), str(own.pop("preset")).strip().lower()
        if preset not in known:
            hint = suggestion(preset, list(known)) or f" The presets are {', '.join(known)}."
            raise SettingsError(f"{path}: preset: there is no such preset.{hint}")
        base = _parse(known[preset])
    merged = base | own
    if "env" in base and isinstance(variables := as_variables(own.get("env")), dict):
        merged["env"] = base["env"] | variables
    if merged.get("model") is None and not (name or base):
        return merged
    given = merged.get("model")
    model = base.get("model", {}) | (_by_key(given) if isinstance(given, dict) else {"model": given})
    if not (name := name or model.get("model") or ""):
        raise SettingsError(f"{path}: model: name one there, or run it as --agent={path.stem}:MODEL.")
    return merged | {"model": model | (named_model(name, model.get("provider")) if isinstance(name, str) else {})}


def _parse(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise SettingsError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB for an agent file.")
    try:
        text = read_text(path)
        try:
            return _load(text)
        except yaml.scanner.ScannerError:  # Editors insert tabs unasked, and web pages no-break spaces.
            text = text.replace("\xa0", " ")
            return _load(re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text))
    except DataError as problem:
        raise SettingsError(str(problem)) from None
    except yaml.MarkedYAMLError as problem:
        line = problem.problem_mark.line + 1 if problem.problem_mark else 1
        # A password that starts with * or ! is read as an alias or a tag, which PyYAML quotes.
        cause = re.sub(r"(alias|tag|handle) ['\"].*", r"\1; put the value in quotes", str(problem.problem))
        raise SettingsError(f"{path}:{line}: not valid YAML: {cause}.") from None
    except Exception as problem:  # PyYAML lets all kinds escape from a value with the wrong tag.
        raise SettingsError(f"{path}: not valid YAML: {getattr(problem, 'reason', type(problem).__name__)}.") from None


def _load(text: str) -> object:
    aliases = [token for token in yaml.scan(text) if isinstance(token, yaml.AliasToken)]
    if len(aliases) > MAX_ALIASES:
        raise yaml.MarkedYAMLError(problem=f"more than {MAX_ALIASES} aliases", problem_mark=aliases[-1].start_mark)
    return yaml.load(text, _Loader)
