"""A model as the ``Judge`` that suites consult."""

from collections.abc import Callable, Sequence

from pytest_dsbench.core.errors import JudgeError, JudgeRefusal, Outage, Stopped
from pytest_dsbench.core.metering import Budget
from pytest_dsbench.core.records import Completion, Image
from pytest_dsbench.core.replies import split_reply
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation
from pytest_dsbench.providers.errors import Kind
from pytest_dsbench.providers.model import Model, ModelError
from pytest_dsbench.providers.retries import Observer
from pytest_dsbench.util.secrets import hide_keys


class ModelJudge:
    def __init__(self, config: ModelConfig, budget: Callable[[], Budget], *, needs_cost: bool) -> None:
        self._budget, self._needs_cost = budget, needs_cost
        # The suite writes the prompts, and a verdict is one completion.
        unused: dict[str, object] = {"mode": "direct", "system_prompt": {}, "user_prompt": {}, "limits": None}
        self._model = Model(config.model_copy(update=unused))

    @property
    def identity(self) -> str:
        return self._model.identity

    def check(self) -> None:
        try:
            self._model.check(Conversation("Rules.", ""), needs_cost=self._needs_cost)
        except Outage as problem:
            # A busy server says nothing against the settings, and no verdict is needed yet.
            if not (isinstance(problem, ModelError) and problem.kind in (Kind.TRANSIENT, Kind.RATE)):
                raise JudgeError(f"The judge cannot be used: {problem}", fatal=True) from None

    def complete(self, system: str, user: str, images: Sequence[Image] = ()) -> Completion:
        self._require_sight(images)
        try:
            reply = self._model.ask(Conversation(system, hide_keys(user), images), Observer(self._budget()))
        except Stopped:
            raise
        except Outage as problem:
            is_refused = isinstance(problem, ModelError) and problem.kind in (Kind.CONTEXT, Kind.FILTER)
            raise (JudgeRefusal if is_refused else JudgeError)(
                f"the judge failed: {problem}", fatal=problem.fatal
            ) from None
        self._require_sight(images)  # The server may just have refused them, and answered without.
        text = split_reply(reply.text).answer.strip()
        if reply.is_truncated:
            raise JudgeError("the judge's reply was truncated; raise max_tokens in its agent file")
        if not text:
            raise JudgeError("the judge's reply is empty")
        return Completion(text, reply.usage)

    def _require_sight(self, images: Sequence[Image]) -> None:
        if images and not self._model.takes_images:
            config = self._model.config
            why = "its server refuses images" if config.images else "its agent file says `images: false`"
            raise JudgeError(
                f"the judge {config.model} must see {images[0].name}, but {why}; "
                "name a model that takes images with --dsbench-judge"
            )
