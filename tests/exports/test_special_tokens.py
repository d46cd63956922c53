"""Tokenizers that do not fit their model, from a study's check to its export."""

import json

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from tuneoff import run_study
from tuneoff.errors import InputError
from tuneoff.exports import export

import studies
import tiny

TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{{ '<think>' if enable_thinking }}{% endif %}"
)


@pytest.fixture
def chat_study(tmp_path, workers_here):
    """Makes a study of a model that never learnt `<end>`, and whose pad token has no embedding."""

    def chat_study(thought="", lacks=1, **overrides):
        tokenizer = tiny.tokenizer()
        tokenizer.add_special_tokens({"additional_special_tokens": ["<turn>", "<end>"]})
        tokenizer.add_special_tokens({"pad_token": "<pad>"})
        tokenizer.chat_template = TEMPLATE
        model = tiny.model(vocab_size=len(tokenizer) - lacks, initializer_range=0.1)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.weight.data[tokenizer.convert_tokens_to_ids("<end>") :] = 0
        for part in (model, tokenizer):
            part.save_pretrained(tmp_path / "model")
        rows = [
            {"text": f"{at} {thing}", "label": thought + colour}
            for at in range(20)
            for thing, colour in studies.COLOURS.items()
        ]
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        data = {"prompt": "{text}", "target": "{label}", "chat": True}
        return studies.study(tmp_path / "model", tmp_path / "rows.json", data=data, **overrides)

    return chat_study


def test_an_adapter_stops_and_its_export_answers_a_padded_batch(chat_study, tmp_path):
    settings = chat_study(train={"steps": 80, "lr": 5e-3}, metric="exact")
    (lora,) = run_study(settings, tmp_path / "study", quiet=True).candidates
    assert lora.score.mean == 1
    folder = export(tmp_path / "study", tmp_path / "out", merge=True).path
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    chats = [[{"role": "user", "content": text}] for text in ("3 sky", "12 rose")]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    assert not batch["attention_mask"].all()
    written = AutoModelForCausalLM.from_pretrained(folder).generate(**batch)[:, batch["input_ids"].shape[1] :]
    assert tokenizer.batch_decode(written, skip_special_tokens=True) == ["blue", "red"]


def test_a_templates_token_beyond_the_embedding_is_refused_by_name(chat_study, tmp_path):
    with pytest.raises(InputError, match=r"token <end>, whose id .* beyond"):
        studies.plan(chat_study(lacks=2), tmp_path / "study")


def test_an_export_lets_the_model_think_if_training_did(chat_study, tmp_path):
    run_study(chat_study(thought="<think>hm</think>"), tmp_path / "study", quiet=True)
    tokenizer = AutoTokenizer.from_pretrained(export(tmp_path / "study", tmp_path / "out").path)
    asked = [{"role": "user", "content": "sky"}]
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
    assert prompt == "<turn>user\nsky<end><turn>assistant\n<think>"
