"""Turns the value of ``--agent`` into an agent."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_dsbench.agents.combinations import Combination
from pytest_dsbench.agents.python_files import python_agent, python_digest, refuse_namesakes
from pytest_dsbench.agents.stored import Reference, Replay
from pytest_dsbench.core.agent import Agent, DeclaredAgent, declared
from pytest_dsbench.core.errors import Outage, SettingsError, restated
from pytest_dsbench.core.metering import Budget
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.settings import AUTO, Settings
from pytest_dsbench.core.suite import Judge, Suite
from pytest_dsbench.store.data import answer_paths
from pytest_dsbench.store.folder import StoredRun
from pytest_dsbench.store.sweeps import runs_in
from pytest_dsbench.util.secrets import keep_secrets_in, redact, redact_json
from pytest_dsbench.util.text import suggestion

if TYPE_CHECKING:
    from pytest_dsbench.agents.config import CommandConfig
    from pytest_dsbench.providers.config import ModelConfig
    from pytest_dsbench.providers.model import Model

_SUFFIXES = (".yaml", ".yml", ".py")
_ENDPOINT_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT")


@dataclass(frozen=True)
class LoadedAgent:
    play: Agent
    label: str
    """A short name for reports and the run folder."""
    identity: str
    """Changes whenever the agent's answers could. It holds no key and no local path."""
    check: Callable[[], None] = lambda: None
    """Raises an ``Outage`` if the agent cannot work. Called once, before any task."""
    suites: Collection[str] | None = None
    """The suites that it can answer, if not all."""
    notes: list[str] = field(default_factory=list)
    """Lines for the run's header. ``check`` may add some."""
    concurrent: bool = False
    """Whether many of its episodes run at once by default. A user's code may not be fit for that."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What its file says, as JSON without secrets."""
    prepare: Callable[[Progress], object] = lambda progress: None
    """Installs what it needs, unless that is in the cache."""
    model: "Model | None" = None
    """The one that it spends on, if that is known."""
    original: StoredRun | None = None
    """The run that it grades again. Its label and settings are then that run's."""

    @property
    def folder_name(self) -> str:
        """In ``reports``. Grading again keeps apart, or a resume would take it for the agent's latest run."""
        return f"replay-{self.original.folder.resolve().stem}" if self.original else self.label

    @property
    def declared(self) -> DeclaredAgent:
        return declared(self.play)

    @property
    def served_as(self) -> str:
        """The server's name for its model, once it is checked."""
        return self.model.served_as if self.model else ""


def agents_named(names: Sequence[str], folders: Sequence[Path]) -> list[tuple[str, Combination | None]]:
    """A file with ``sweep``, or the replay of a sweep's folder, names several. One that is named twice counts once."""
    found: dict[object, list[tuple[str, Combination | None]]] = {}
    for name in names:
        if name.startswith("replay:"):
            recorded = Path(name.removeprefix("replay:")).expanduser()
            for path in runs_in(recorded) or [recorded]:
                found.setdefault(path.resolve(), [(f"replay:{path}", None)])
        elif name == "reference":
            found[name] = [(name, None)]
        else:
            from pytest_dsbench.agents.files import read_combinations

            own = _find(name, folders)
            file = own or _find_program(name, folders)
            combinations = read_combinations(file) if file and file.suffix.lower() != ".py" else []
            choices: list[tuple[str, Combination | None]] = [(name, combination) for combination in combinations]
            found.setdefault(own.resolve() if own else name, choices or [(name, None)])
    refuse_namesakes([path for path in found if isinstance(path, Path) and path.suffix.lower() == ".py"])
    return [choice for choices in found.values() for choice in choices]


def load_agent(
    suites: Mapping[str, Suite], folders: Sequence[Path], settings: Settings, combination: Combination | None = None
) -> LoadedAgent:
    """The one that ``settings`` name. ``folders`` are those whose ``agents/`` is searched, in order."""
    agent = _load(settings.agent, suites, folders, settings, combination)
    if combination:
        agent = replace(agent, label=f"{agent.label}-{redact(combination.suffix)}")
    agent.notes.extend(_unused_settings(agent, folders, settings))
    return replace(agent, settings=redact_json(agent.settings))


def _unused_settings(agent: LoadedAgent, folders: Sequence[Path], settings: Settings) -> Iterator[str]:
    """A note on each that the user gave, and that has no effect with this agent."""
    is_python = agent.declared.runs_on_host
    if not (agent.model or (settings.model and is_python)):
        hint = ": only episode.model is counted, which --dsbench-model names" * is_python
        if settings.max_tokens:
            yield f"--dsbench-max-tokens has no effect on {agent.label}{hint}"
        if settings.max_cost is not None and (is_python or not settings.judge):
            yield f"--dsbench-max-cost does not limit what {agent.label} spends{hint}"
    if settings.model and not is_python:
        yield f"--dsbench-model is for Python agents, and has no effect on {agent.label}"
    if settings.seed is not None and not settings.sample:
        yield "--dsbench-seed has no effect without --dsbench-sample; a model's own seed goes in its agent file"
    for role, name in (("judge", settings.judge), ("model", settings.model)):
        given = _model_config(name, role, folders).model_fields_set if name else set()
        if unused := sorted(given & {"system_prompt", "user_prompt", "limits"}):
            yield f"as --dsbench-{role}, {name} is used without its {' and '.join(unused)}"


def _load(
    name: str, suites: Mapping[str, Suite], folders: Sequence[Path], settings: Settings, combination: Combination | None
) -> LoadedAgent:
    if name == "reference":
        return LoadedAgent(Reference(suites), name, name, concurrent=True)
    if name.startswith("replay:"):
        recorded = Path(name.removeprefix("replay:")).expanduser()
        replay = Replay(recorded, suites, settings.epochs or 1)
        label = f"replay-{recorded.resolve().stem}"
        identity = f"replay@{replay.digest}"
        agent = LoadedAgent(replay, label, identity, suites=replay.suites, notes=replay.notes, concurrent=True)
        if first := replay.original:
            return replace(agent, label=first.info.agent, settings=first.info.agent_settings, original=first)
        return agent
    path = _find(name, folders)
    if path and path.suffix.lower() == ".py":
        return LoadedAgent(python_agent(path), path.stem, f"{path.name}@{python_digest(path)}")

    from pytest_dsbench.agents.config import CommandConfig
    from pytest_dsbench.agents.files import presets, read_config

    if not path and (program := _find_program(name, folders)):
        config = read_config(program, name.partition(":")[2], combination)
        assert isinstance(config, CommandConfig)
        return replace(_command_agent(config, program, settings), label=f"{program.stem}:{name.partition(':')[2]}")
    hint = "" if path else suggestion(name, ["reference", *_names(folders)])
    if not path and ":" in name:
        hint = suggestion(name.partition(":")[0], list(presets()))
    config = read_config(path, combination=combination) if path else _config(name, None, "agent", hint)
    if isinstance(config, CommandConfig):
        assert path
        return _command_agent(config, path, settings)
    agent = _chat_agent(config, path.stem if path else name, suites, settings)

    def check_bare_name() -> None:  # Not while loading, so that tasks can be listed without a key.
        _require_endpoint(name, "agent", hint)
        try:
            agent.check()
        except Outage as problem:
            raise restated(problem, f"{problem}{hint}", fatal=True) from None

    return agent if path else replace(agent, check=check_bare_name)


def load_judge(settings: Settings, folders: Sequence[Path], budget: Callable[[], Budget]) -> Judge:
    from pytest_dsbench.providers.judge import ModelJudge

    return ModelJudge(_model_config(settings.judge, "judge", folders), budget, needs_cost=settings.max_cost is not None)


def load_model(name: str, settings: Settings, folders: Sequence[Path]) -> "Model":
    """For ``episode.model``."""
    from pytest_dsbench.providers.model import Model

    return Model(_model_config(name, "model", folders), adaptive=settings.concurrency in (None, AUTO))


def with_model(agent: LoadedAgent, model: "Model", settings: Settings) -> LoadedAgent:
    """A user's agent, together with the model that its episodes offer."""
    if agent.original:
        return agent
    if agent.model:
        raise SettingsError(f"--dsbench-model is for Python agents, and {agent.label} has a model of its own.")
    notes = [*agent.notes]

    def check() -> None:
        agent.check()
        model.check(needs_cost=settings.max_cost is not None)
        notes.extend(model.adaptations)

    label, public = f"{agent.label}+{model.config.model}", {**agent.settings, **redact_json(_public(model.config))}
    return replace(agent, label=label, check=check, notes=notes, settings=public, model=model)


def _model_config(name: str, role: str, folders: Sequence[Path]) -> "ModelConfig":
    from pytest_dsbench.providers.config import ModelConfig

    if name != "reference" and not name.startswith("replay:"):
        path = _find(name, folders)
        if not (path and path.suffix.lower() == ".py"):
            hint = suggestion(name, _names(folders))
            config = _config(name, path, role, hint)
            if not path:
                _require_endpoint(name, role, hint)
            if isinstance(config, ModelConfig):
                return config
    raise SettingsError(f"The {role} must be a model, or a YAML file that names one, which {name} is not.")


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    places = [Path(os.path.expanduser(name)), *(folder / "agents" / name for folder in folders)]
    if Path(name).suffix.lower() in _SUFFIXES:
        return next(filter(os.path.isfile, places), None)
    for place in places[1:]:
        found = [path for suffix in _SUFFIXES if os.path.isfile(path := Path(f"{place}{suffix}"))]
        if len(found) > 1:
            raise SettingsError(f"{name} could be {found[0]} or {found[1]}. Give the path of one.")
        if found:
            return found[0]
    return None


def _find_program(name: str, folders: Sequence[Path]) -> Path | None:
    """The command agent's file in ``FILE:MODEL``. The user's own comes before a preset of the same name."""
    from pytest_dsbench.agents.files import is_command_file, presets

    program, _, model = name.partition(":")
    own = _find(program, folders) if model else None
    if own and own.suffix.lower() != ".py" and is_command_file(own):
        return own
    if program in presets() and not model.strip():
        raise SettingsError(f"{program} needs a model: write --agent={program}:MODEL.")
    return presets().get(program)


def _names(folders: Sequence[Path]) -> list[str]:
    return [path.stem for folder in folders for path in folder.glob("agents/*") if path.suffix in _SUFFIXES]


def _config(name: str, path: Path | None, role: str, hint: str) -> "ModelConfig | CommandConfig":
    from pytest_dsbench.agents.files import named_model, read_config
    from pytest_dsbench.providers.config import ModelConfig

    if path:
        return read_config(path)
    if Path(name).suffix.lower() in _SUFFIXES:
        raise SettingsError(f"There is no {role} file {name}.{hint}")
    if not name.strip():
        raise SettingsError(f"The {role}'s name is empty.")
    if "provider" in (named := named_model(name)):
        return ModelConfig(**named)
    is_set = {variable for variable, value in os.environ.items() if value.strip()}
    if "AZURE_OPENAI_ENDPOINT" in is_set and "OPENAI_BASE_URL" not in is_set:
        if {"AZURE_OPENAI_API_KEY", "OPENAI_API_KEY"} <= is_set:
            raise SettingsError(
                f"Keys for both OpenAI and Azure are set. Name the provider of {name} in an agent file."
            )
        if "OPENAI_API_KEY" not in is_set:
            return ModelConfig(model=name, provider="azure")
    return ModelConfig(model=name)


def _require_endpoint(name: str, role: str, hint: str) -> None:
    """A bare name with no server to ask is more likely a slip than a model."""
    from pytest_dsbench.agents.files import named_model

    if "provider" not in named_model(name) and not any(
        os.environ.get(variable, "").strip() for variable in _ENDPOINT_VARIABLES
    ):
        raise SettingsError(
            f"There is no {role} {name}: no agents/{name}.yaml or agents/{name}.py.{hint} "
            "If it is a model, set OPENAI_API_KEY, or OPENAI_BASE_URL for a server other than OpenAI's."
        )


def _chat_agent(config: "ModelConfig", label: str, suites: Mapping[str, Suite], settings: Settings) -> LoadedAgent:
    from pytest_dsbench.agents.chat import ChatAgent
    from pytest_dsbench.providers.model import Model

    model = Model(config, adaptive=settings.concurrency in (None, AUTO))
    agent = ChatAgent(model)
    left_out = [name for name, suite in suites.items() if config.mode == "direct" and suite.needs_tools()]
    notes = [f"{suite} tasks need tools, so `mode: direct` leaves them out" for suite in left_out]

    def check() -> None:
        agent.check(needs_cost=settings.max_cost is not None)
        notes.extend(model.adaptations)

    answered = [suite for suite in suites if suite not in left_out] if left_out else None
    return LoadedAgent(
        agent, label, config.identity, check, answered, notes, concurrent=True, settings=_public(config), model=model
    )


def _public(config: "ModelConfig") -> dict[str, Any]:
    """An address, a header or a further field may hold a key."""
    return config.model_dump(mode="json", exclude_defaults=True, exclude={"base_url", "headers", "extra_body"})


def _command_agent(config: "CommandConfig", path: Path, settings: Settings) -> LoadedAgent:
    from pytest_dsbench.agents.bridged import BridgedAgent
    from pytest_dsbench.agents.command import CommandAgent
    from pytest_dsbench.agents.config import own_limits

    if settings.max_cost is not None and not config.model:
        raise SettingsError(
            f"--dsbench-max-cost cannot be kept, because what the command in {path} spends is unknown. "
            "Name its model there, and the bridge will count."
        )
    keep_secrets_in(config.command)
    private = answer_paths(settings)
    agent = BridgedAgent(config, path, private, settings) if config.model else CommandAgent(config, path, private)
    hidden: dict[str, Any] = {"env": True, "mounts": True, "model": {"base_url", "headers"}}
    public = config.model_dump(mode="json", exclude_defaults=True, exclude=hidden)
    notes = ["the agent file gives its sandbox the network"] * config.network
    notes += [f"the agent's packages are {agent.packages}"] * bool(agent.packages)
    model = agent.model if isinstance(agent, BridgedAgent) else None
    unused = sorted(own_limits(config).keys() - {"seconds"} - ({"turns", "tokens"} if model else set()))
    notes += [f"limits: {name} has no effect on this command" for name in unused]
    identity = f"{path.name}@{agent.digest}" + (f" ({agent.packages})" if agent.packages else "")
    identity += f" with {model.identity}" if model else ""
    return LoadedAgent(agent, path.stem, identity, agent.check, None, notes, bool(model), public, agent.prepare, model)
