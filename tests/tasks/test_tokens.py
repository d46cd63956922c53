import json

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from tuneoff.errors import TuneoffError
from tuneoff.spec import DataSettings
from tuneoff.tasks import Tokenized, decode_output, load_task, tokenize

import tiny

EOS, BOS = 0, 1
PAIR = [{"prompt": "the sky is", "completion": " blue"}]


def adding_bos(tokenizer):
    processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", BOS)])
    tokenizer.backend_tokenizer.post_processor = processor
    return tokenizer


def sentencepiece(style):
    """Puts a space before every text, as Llama's does, and has one token for `:(`."""
    pieces = ["<eos>", "<bos>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁:(a", ":(", "▁a"]
    bpe = models.BPE(
        {piece: at for at, piece in enumerate(pieces)}, [(":", "("), ("▁", "a")], byte_fallback=True
    )
    backend = Tokenizer(bpe)
    if style == "legacy":
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>", bos_token="<bos>")


@pytest.mark.parametrize("completion", [" blue", " blue<eos>", " blue<eos>\n<eos> "])
def test_a_row_ends_in_one_trained_stop_token_even_if_it_is_the_pad_token(completion, prepare):
    tokenizer = tiny.tokenizer()
    tokenizer.pad_token = "<eos>"
    tokenized, _ = prepare([{"prompt": "the sky is", "completion": completion}], tokenizer)
    split = tokenized.splits["train"]
    assert split.tokens(0)[split.trained(0)].tolist() == [*tokenizer.encode(" blue"), EOS]
    assert split.prompt(0).tolist() == tokenizer.encode("the sky is")
    assert (split.references[0], tokenized.stop_token_ids) == ("blue", (EOS,))


@pytest.mark.parametrize("template", ["{prompt}", "<bos>{prompt}"])
def test_a_row_starts_with_one_bos_if_the_tokenizer_adds_it(template, prepare):
    tokenized, _ = prepare(PAIR, adding_bos(tiny.tokenizer()), prompt=template)
    assert tokenized.splits["test"].prompt(0).tolist() == [BOS, *tiny.tokenizer().encode("the sky is")]


@pytest.mark.parametrize("style", ["legacy", "metaspace"])
@pytest.mark.parametrize("target", ["(a)", " a", "a", "é<bos> a"])
def test_the_boundary_keeps_the_prompts_ids_and_the_targets_text(style, target, prepare):
    tokenizer = sentencepiece(style)
    assert ":(" in tokenizer.tokenize("Answer:(a)")
    tokenized, report = prepare([{"prompt": "Answer:", "completion": target}], tokenizer)
    split = tokenized.splits["train"]
    prompt = split.prompt(0)
    assert prompt.tolist() == tokenizer.encode("Answer:")
    assert decode_output(tokenizer, prompt, split.tokens(0)[len(prompt) : -1]) == target
    assert report.examples[0].target == f"{target}<eos>"


def test_a_special_token_is_text_in_a_row_and_a_token_in_a_template(prepare):
    text = "a<eos>b<bos> \ufdd00\ufdd1"
    tokenized, report = prepare([{"prompt": text, "completion": f"{text}!"}], prompt="{prompt}<bos>")
    tokens = tokenized.splits["train"].tokens(0).tolist()
    assert (tokens.count(BOS), tokens.count(EOS)) == (1, 1)
    assert report.examples[0].segments == [(f"{text}<bos>", False), (f"{text}!<eos>", True)]


def test_every_token_of_plain_text_is_trained(prepare):
    tokenized, report = prepare([{"text": "a"}])
    assert tokenized.splits["test"].trained(0).tolist() == [False, True, True]
    assert report.examples[0].segments == [("<bos>", False), ("a<eos>", True)]


def test_loss_on_all_changes_only_the_training_split(prepare):
    tokenized, _ = prepare(PAIR, loss_on="all")
    train, test = tokenized.splits["train"], tokenized.splits["test"]
    assert train.trained(0).tolist() == [False] + [True] * (train.lengths[0] - 1)
    assert test.trained(0).tolist() == [at >= len(test.prompt(0)) for at in range(test.lengths[0])]


@pytest.mark.parametrize(
    ("prompt", "target", "kept_prompt", "kept_target"),
    [
        ("0123456789:", "XY", "<bos>6789:", "XY<eos>"),
        ("0:", "0123456789", "<bos>0:", "012345"),
        ("0123456789:", "0123456789", "<bos>89:", "01234"),
    ],
)
def test_a_long_training_row_keeps_its_cue_and_a_target(prompt, target, kept_prompt, kept_target, prepare):
    rows = [{"prompt": prompt, "completion": target}]
    _, report = prepare(rows, adding_bos(tiny.tokenizer()), max_length=9)
    assert report.examples[0].segments == [(kept_prompt, False), (kept_target, True)]
    assert (report.splits["train"].too_long, report.splits["train"].max_tokens) == (1, 9)
    assert report.splits["test"].max_tokens == len(prompt + target) + 2
    assert any("Too long for train.max_length of 9: 1 train row" in each.message for each in report.problems)


def test_the_limit_on_new_tokens_fits_training_targets_and_ignores_the_test(write, tmp_path):
    short = write("a.jsonl", [{"prompt": "a", "completion": "0" * 19}])
    long = write("b.jsonl", [{"prompt": "a", "completion": "0" * 500}])
    task = load_task(DataSettings(train=short, validation=short, test=long))
    assert 20 < tokenize(task, tiny.tokenizer(), tmp_path / "t", max_length=4).default_max_new_tokens < 40


def test_the_folder_holds_everything_and_its_digest_follows_its_content(prepare, tmp_path):
    rows = [{"prompt": f"é {at}:", "completion": f" ü{at}"} for at in range(3)]
    digests = [prepare(rows, **options)[0].digest for options in ({"loss_on": "all"}, {"max_length": 99}, {})]
    loaded = Tokenized.load(tmp_path / "tokens")
    assert digests[0] != digests[1] == digests[2] == loaded.digest
    test = loaded.splits["test"]
    assert (list(test.ids), test.references[1:]) == (["1", "2", "3"], ["ü1", "ü2"])
    assert np.array_equal(test.lengths, [len(test.tokens(at)) for at in range(3)])


def test_a_folder_of_a_later_version_is_refused(prepare, tmp_path):
    prepare(PAIR)
    (tmp_path / "tokens/tokens.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(TuneoffError, match="Upgrade"):
        Tokenized.load(tmp_path / "tokens")


def test_one_changed_byte_is_noticed(prepare, tmp_path):
    prepare(PAIR)
    content = bytearray((tmp_path / "tokens/train.arrow").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "tokens/train.arrow").write_bytes(content)
    with pytest.raises(TuneoffError, match="damaged"):
        Tokenized.load(tmp_path / "tokens")


def test_rows_keep_their_tokens_across_batches(prepare):
    rows = [{"prompt": f"{at} " + "the sky " * 2000, "completion": f" {at}"} for at in range(40)]
    tokenized, _ = prepare(rows, limit={"validation": 1, "test": 1})
    train, tokenizer = tokenized.splits["train"], tiny.tokenizer()
    targets = [tokenizer.decode(train.tokens(at)[train.trained(at)]) for at in range(40)]
    assert targets == [f" {at}<eos>" for at in range(40)]
