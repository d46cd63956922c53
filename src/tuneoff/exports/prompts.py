"""Tokenise new questions by the code that tokenised the study's own rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tuneoff.exports.chat_template import opening_ids
from tuneoff.model.examples import Ids
from tuneoff.tasks import Example, PromptFormat
from tuneoff.tasks.examples import Completion
from tuneoff.tasks.tokens import THINKING_NOTE, Encoder, Vocabulary, decode
from tuneoff.tasks.tokens.chat_layout import ChatLayouts
from tuneoff.tasks.tokens.layout import Layout, lay_out_completion
from tuneoff.tasks.tokens.rows import token_row
from tuneoff.tasks.tokens.vocabulary import VocabularyFit


class Prompter:
    """Turns a question into the tokens of its prompt.

    `tokenizer` has the base model's own chat template, and `notes` are those of the study's tokens.
    """

    def __init__(self, tokenizer: Any, form: PromptFormat, notes: Sequence[str]) -> None:
        self.encoder = encoder = Encoder(tokenizer)
        self._chats = ChatLayouts(encoder, thinking=THINKING_NOTE in notes) if form.chat else None
        self.template = self._chats.template if self._chats else None
        self._lead = decode(tokenizer, [] if encoder.opening else opening_ids(form, encoder))
        self._fit = VocabularyFit(Vocabulary(), encoder, [encoder.id_of(encoder.eos)])

    def tokens(self, question: Example) -> Ids:
        """The tokens that generation starts from. Raises TemplateError for a chat that the model refuses."""
        layout = self._lay_out(question)
        row = token_row(question, layout, self.encoder.encode([layout.pieces])[0], self.encoder, self._fit)
        return row.tokens[: row.prompt_length].astype("int64")

    def _lay_out(self, question: Example) -> Layout:
        if isinstance(question, Completion):
            pieces = self._lead, "", *question.prompt_pieces
            return lay_out_completion(replace(question, prompt_pieces=pieces), self.encoder)
        assert self._chats
        return self._chats.lay_out(question)
