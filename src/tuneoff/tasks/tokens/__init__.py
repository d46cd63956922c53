"""Examples become token ids and masks on disk, once a study."""

from tuneoff.tasks.tokens.chat_template import ChatTemplate
from tuneoff.tasks.tokens.encoding import Encoder, decode, decode_output
from tuneoff.tasks.tokens.files import Tokenized, TokenizedSplit
from tuneoff.tasks.tokens.rows import tokenize

__all__ = ["ChatTemplate", "Encoder", "Tokenized", "TokenizedSplit", "decode", "decode_output", "tokenize"]
