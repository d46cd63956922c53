"""What planning knows of each model without its weights, and the tokens that it makes for it."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from tuneoff import __version__, tasks
from tuneoff.errors import DamagedError, InputError
from tuneoff.files import digest
from tuneoff.model import ModelOrigin, load_skeleton, load_tokenizer, locate_model
from tuneoff.model.vocabulary import read_vocabulary
from tuneoff.spec import ModelSettings, TokensRef, TrainSettings
from tuneoff.study.planning.context import Context
from tuneoff.tasks.tokens import Vocabulary
from tuneoff.tasks.tokens.files import VERSION as TOKENS_VERSION


@dataclass(frozen=True)
class Model:
    origin: ModelOrigin
    tokenizer: Any
    skeleton: Any
    vocabulary: Vocabulary

    def within_context(self, length: int | None) -> int | None:
        context = getattr(self.skeleton.config.get_text_config(), "max_position_embeddings", None)
        return min(filter(None, [length, context]), default=None)

    def count_tokens(self, text: str) -> int:
        return len(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


class Models:
    """Works out once what candidates have in common: a model, its tokens and their audit."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._models: dict[object, Model] = {}
        self.tokens: dict[str, tasks.Tokenized] = {}
        """By the name of their folder."""
        self.audits: dict[str, tasks.DataAudit] = {}

    def get(self, settings: ModelSettings) -> Model:
        key = settings.name, settings.revision, settings.attention, settings.trust_remote_code
        if key not in self._models:
            origin = locate_model(settings)
            pinned = settings.model_copy(update={"revision": origin.commit})
            skeleton, tokenizer = load_skeleton(pinned), load_tokenizer(pinned)
            self._models[key] = Model(
                origin, tokenizer, skeleton, read_vocabulary(pinned, skeleton, tokenizer)
            )
        return self._models[key]

    def tokenize(self, task: tasks.Task, model: Model, train: TrainSettings) -> TokensRef:
        """Make the token folder, unless it is stored and whole."""
        if not task.splits["train"]:  # The start-up check and the default length limit need some rows.
            task = task.with_splits(train=task.splits["test"], validation=task.splits["test"][:1])
        max_length = model.within_context(train.max_length)
        inputs = [
            task.digests,
            asdict(task.prompt_format),
            model.origin.digest,
            model.vocabulary.is_unread,
            train.loss_on,
            max_length,
        ]
        name = digest([__version__, TOKENS_VERSION, *inputs])[:16]
        if name not in self.tokens:
            folder = self._context.folder.data(name)
            try:
                self.tokens[name] = tasks.Tokenized.load(folder)
            except DamagedError:
                self.tokens[name] = tasks.tokenize(
                    task,
                    model.tokenizer,
                    folder,
                    loss_on=train.loss_on,
                    max_length=max_length,
                    vocabulary=model.vocabulary,
                )
        return TokensRef(folder=name, digest=self.tokens[name].digest)

    def audit(self, task: tasks.Task, model: Model, tokens: TokensRef) -> tuple[str, ...]:
        """Audit a task's tokens, where it has training rows, and return what was found."""
        if not task.splits["train"]:
            return ()
        if tokens.folder not in self.audits:
            self.audits[tokens.folder] = tasks.audit(
                task,
                self.tokens[tokens.folder],
                model.tokenizer,
                self._context.metrics,
                context=model.within_context(None),
            )
        return tuple(problem.message for problem in self.audits[tokens.folder].problems)

    def general_text(self, model: Model) -> str | None:
        """Store the tokens on which forgetting is measured, and return their digest."""
        if not (settings := self._context.study.forgetting):
            return None
        length = model.within_context(settings.max_length)
        encoded = model.tokenizer(self.general_texts, truncation=True, max_length=length)["input_ids"]
        passages = [passage for passage in encoded if len(passage) > 1]
        if not passages:
            raise InputError("forgetting: no passage of the text has two tokens. Name a longer text.")
        return self._context.folder.write_general_text(passages)

    @cached_property
    def general_texts(self) -> list[str]:
        if not (settings := self._context.study.forgetting):
            return []
        source = settings.text and settings.text.model_copy(
            update={"first": settings.text.first or settings.passages}
        )
        return tasks.load_texts(source)[: settings.passages]
