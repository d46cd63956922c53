"""Examples become token ids and masks on disk, once a study."""

from tuneoff.tasks.tokens.chat_template import THINKING_NOTE, ChatTemplate
from tuneoff.tasks.tokens.encoding import Encoder, decode, decode_output
from tuneoff.tasks.tokens.files import Tokenized, TokenizedSplit
from tuneoff.tasks.tokens.rows import tokenize
from tuneoff.tasks.tokens.vocabulary import Vocabulary

__all__ = [
    "THINKING_NOTE",
    "ChatTemplate",
    "Encoder",
    "Tokenized",
    "TokenizedSplit",
    "Vocabulary",
    "decode",
    "decode_output",
    "tokenize",
]
