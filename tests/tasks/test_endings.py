import pytest

from tuneoff.spec.sources import GenerateSpec
from tuneoff.tasks.endings import cut_output, has_ended_its_line

ONE_LINE = GenerateSpec(one_line=True)
ANSWERS = [
    " billing",
    "\n \n billing",
    "<think>\nA card.\n\nSo money.\n</think>\n\nbilling",
    "[THINK]a\nb[/THINK]\nbilling",
    "<|channel|>analysis<|message|>a\nb<|end|><|start|>assistant<|channel|>final<|message|>\nbilling",
    "billing <think>or\nnot</think> then",
    "```sql\nSELECT 1\n\nFROM t\n```",
    "~~~\nbilling\n~~~",
    "````\n```\nx\n```\n````",
    "```billing```",
    '\n{\n  "a": [\n    1,\n    "}\\n"\n  ]\n}',
    '<think>{\n</think>\n```json\n{\n"a": 1\n}\n```',
    'Slots [2]: [\n{"a": true},\n{}\n] in all',
    '{"a": 1}',
    '{\n"a": oops',
    "[citation needed",
    "if (ready) {",
    "sad :-[",
    "счёт 账单",
]


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
@pytest.mark.parametrize("answer", ANSWERS)
def test_an_output_ends_at_the_line_break_after_its_answer(answer, line_break):
    text = f"{answer}{line_break}Text: my <think>card</think>\nLabel: {{\n"
    assert cut_output(text, ONE_LINE) == cut_output(answer, ONE_LINE) == answer
    assert cut_output(text, GenerateSpec()) == text

    written = next(text[:length] for length in range(len(text)) if has_ended_its_line(text[:length]))
    assert cut_output(written, ONE_LINE) == answer
    # Only the next line can show that a bracket at the end opened no JSON.
    assert written == answer + line_break[0] or answer.endswith(("{", "["))


def test_a_thought_that_the_prompt_opened_comes_before_the_answer():
    assert cut_output("One.\nTwo.\n</think>\n\nyes\nno", ONE_LINE) == "One.\nTwo.\n</think>\n\nyes"


@pytest.mark.parametrize(
    "text", ["", "\n\n", "<think>\na\nb\n", "```\na\nb\n", '{\n"a": 1,\n', '[\n"cut sho']
)
def test_an_unfinished_answer_is_kept_whole(text):
    assert cut_output(text, ONE_LINE) == text
    assert not has_ended_its_line(text)


def test_the_earliest_stop_string_or_line_break_ends_an_output():
    assert cut_output("a;b.c\nd", GenerateSpec(stop=(".", ";"))) == "a"
    assert cut_output("a\nb;c", GenerateSpec(stop=(";",), one_line=True)) == "a"
    assert cut_output(";a", GenerateSpec(stop=(";",))) == ""


@pytest.mark.parametrize(
    "line", ["[" * 100_000, "[x" * 100_000, f"[{'9' * 5000}]"], ids=["deep", "many", "long"]
)
def test_brackets_that_no_parser_could_take_end_with_their_line(line):
    assert cut_output(f"{line}\nmore", ONE_LINE) == line
