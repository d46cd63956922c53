import json

import pytest
import torch

from tuneoff.errors import InputError
from tuneoff.model import load_skeleton, load_tokenizer
from tuneoff.model.vocabulary import read_vocabulary
from tuneoff.spec import DataSettings, ModelSettings
from tuneoff.tasks import load_task, tokenize
from tuneoff.tasks.tokens import Vocabulary, decode

import tiny

TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)


def chat_tokenizer(**special):
    tokenizer = tiny.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<turn>", "<end>"]} | special)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def vocabulary_of(name):
    settings = ModelSettings(name=str(name))
    tokenizer = load_tokenizer(settings)
    vocabulary = read_vocabulary(settings, load_skeleton(settings), tokenizer)
    return vocabulary, tokenizer.convert_ids_to_tokens(vocabulary.untrained)


@pytest.mark.parametrize("shard_size", ["1GB", "50KB"])
@pytest.mark.parametrize(
    ("architecture", "tied", "dtype"),
    [("llama", False, torch.float32), ("gpt2", True, torch.float16), ("gemma3", True, torch.bfloat16)],
)
def test_rows_that_are_zero_or_alike_are_untrained(architecture, tied, dtype, shard_size, tmp_path):
    tokenizer = chat_tokenizer()
    model = tiny.model(architecture, vocab_size=len(tokenizer), tie_word_embeddings=tied)
    end, opening, closing = tokenizer.convert_tokens_to_ids(["<end>", "<think>", "</think>"])
    head = model.get_output_embeddings().weight.data
    head[end], head[opening] = 0, 1.01 * head[closing]
    model.to(dtype).save_pretrained(tmp_path, max_shard_size=shard_size)
    tokenizer.save_pretrained(tmp_path)
    vocabulary, untrained = vocabulary_of(tmp_path)
    assert (vocabulary.size, untrained) == (len(tokenizer), ["<end>", "<think>", "</think>"])


@pytest.mark.slow
@pytest.mark.parametrize(("model", "learnt"), [("SmolLM2-135M", False), ("SmolLM2-135M-Instruct", True)])
def test_only_the_instruct_model_has_learnt_its_end_of_turn(model, learnt):
    vocabulary, untrained = vocabulary_of(f"HuggingFaceTB/{model}")
    assert not vocabulary.is_unread
    assert "<|endoftext|>" not in untrained
    assert ("<|im_end|>" not in untrained) == learnt


@pytest.fixture
def tokens_of(tmp_path):
    """Tokenises one chat of two rounds."""

    def tokens_of(tokenizer, untrained=(), **vocabulary):
        paths = {split: tmp_path / f"{split}.jsonl" for split in ("train", "validation", "test")}
        for split, path in paths.items():
            texts = [f"Hi {split}", "one", "And?", "<think>hm</think>two"]
            turns = [
                {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)
            ]
            path.write_text(json.dumps({"messages": turns}))
        task = load_task(DataSettings(**paths))
        ids = tuple(tokenizer.convert_tokens_to_ids(list(untrained)))
        return tokenize(
            task, tokenizer, tmp_path / "tokens", vocabulary=Vocabulary(untrained=ids, **vocabulary)
        )

    return tokens_of


@pytest.mark.parametrize("eos", ["<eos>", "<end>"])
def test_targets_hold_only_tokens_that_the_model_has_learnt(eos, tokens_of):
    tokenizer, untrained = chat_tokenizer(eos_token=eos), ["<turn>", "<end>", "<think>", "</think>"]
    usual_prompt = tokens_of(tokenizer).splits["train"].prompt(0)
    tokenized = tokens_of(tokenizer, untrained)
    train = tokenized.splits["train"]
    targets = train.tokens(0)[train.trained(0)]
    assert decode(tokenizer, targets) == "one<think>hm</think>two<eos>"
    assert not {*tokenizer.convert_ids_to_tokens(targets)} & {*untrained}
    assert train.prompt(0).tolist() == usual_prompt.tolist()
    assert tokenizer.convert_ids_to_tokens(tokenized.stop_token_ids) == ["<eos>", "<end>"]
    assert "never learnt <end>" in tokenized.notes[0]


def test_untrained_tokens_that_no_target_needs_change_nothing(tokens_of):
    tokenizer = chat_tokenizer()
    usual, tokenized = tokens_of(tokenizer), tokens_of(tokenizer, ["<turn>", "<bos>"])
    assert (tokenized.digest, tokenized.notes) == (usual.digest, ())


def test_a_model_that_cannot_stop_is_refused_and_an_unread_one_is_named(tokens_of):
    with pytest.raises(InputError, match="never learnt <end> or another"):
        tokens_of(chat_tokenizer(), ["<end>", "<eos>", "<bos>"])
    assert "may never have learnt <end>" in tokens_of(chat_tokenizer(), is_unread=True).notes[0]


def test_a_token_beyond_the_embedding_is_named(tokens_of):
    tokenizer = chat_tokenizer()
    with pytest.raises(InputError, match=r"token </think>, whose id .* beyond"):
        tokens_of(tokenizer, size=len(tokenizer) - 1)


def test_a_tokenizer_needs_no_bos(tokens_of):
    tokenizer = chat_tokenizer()
    tokenizer.bos_token = None
    assert tokenizer.convert_ids_to_tokens(tokens_of(tokenizer, ["<end>"]).stop_token_ids[0]) == "<eos>"
