"""An export's chat template, and `predict`, must give the model the very tokens that the study gave it."""

import pytest
from exports.formats import CASES, ONE_FIELD, ROWS, Case, said
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

from tuneoff.exports.check import MismatchError
from tuneoff.exports.template_check import check_template
from tuneoff.tasks.questions import question_of_text, questions_of_rows

import tiny


def tokens(case, template, request):
    return case.tokenizer.apply_chat_template(
        request["messages"],
        tools=request.get("tools"),
        chat_template=template,
        add_generation_prompt=True,
        return_dict=False,
    )


def sentencepiece():
    """Like Llama 2's, it puts a space before a text, but not after a BOS that the text spells."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    inner.decoder = decoders.Metaspace(prepend_scheme="first")
    letters = [chr(code) for code in (10, *range(33, 253))]
    trainer = trainers.BpeTrainer(
        special_tokens=["</s>", "<s>"], initial_alphabet=letters, show_progress=False
    )
    inner.train_from_iterator(["It's", "the", "User"], trainer)
    inner.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="</s>", bos_token="<s>")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_template_makes_the_tokens_of_training(case, tmp_path):
    task, prompts, template = case.prepare(tmp_path)
    for at, request in case.requests(task):
        assert tokens(case, template, request) == prompts[at], request


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_row_is_asked_with_the_tokens_of_training(case, tmp_path):
    task, prompts, _ = case.prepare(tmp_path)
    questions = questions_of_rows([each.row for each in task.splits["test"]], task.prompt_format)
    assert [case.prompter.tokens(question).tolist() for question in questions] == prompts


@pytest.mark.parametrize("data", [{}, {"chat": True}, {"prompt": "{text}:"}], ids=str)
def test_sentencepiece_gets_its_first_space_after_bos(data, tmp_path):
    case = Case(ROWS, ONE_FIELD | data)
    task, prompts, template = case.prepare(tmp_path, sentencepiece())
    for at, request in case.requests(task):
        assert tokens(case, template, request) == prompts[at], request


def test_plain_text_is_continued_from_the_token_that_training_started_from(tmp_path):
    case = Case([{"text": "the sky is blue"}])
    task, _, template = case.prepare(tmp_path, tiny.tokenizer())
    wanted = [1, *case.tokenizer.encode("the sky")]
    assert tokens(case, template, {"messages": [said("user", "the sky")]}) == wanted
    assert case.prompter.tokens(question_of_text("the sky", task.prompt_format)).tolist() == wanted


def test_a_model_that_was_trained_without_turns_is_asked_only_the_last_question(tmp_path):
    case = CASES["one field after a system prompt"]
    _, prompts, template = case.prepare(tmp_path)
    earlier = [said("system", "You are helpful."), said("user", "grass"), said("assistant", " green")]
    assert tokens(case, template, {"messages": [*earlier, said("user", ROWS[0]["text"])]}) == prompts[0]


def test_the_check_counts_the_stored_prompts_and_refuses_the_base_models_template(tmp_path):
    case = CASES["one field"]
    task, prompts, template = case.prepare(tmp_path)
    with pytest.raises(MismatchError, match="its chat template writes"):
        check_template(case.tokenizer, case.prompter, task.prompt_format, prompts)
    case.tokenizer.chat_template = template
    assert check_template(case.tokenizer, case.prompter, task.prompt_format, prompts) == 2
    case.tokenizer.chat_template = template.replace("asked.text = text", "asked.text = text | trim")
    with pytest.raises(MismatchError, match="its chat template writes"):
        check_template(case.tokenizer, case.prompter, task.prompt_format, prompts)
