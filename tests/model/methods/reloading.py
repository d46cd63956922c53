"""Check a finished run against its saved weights, loaded as any user of PEFT would load them."""

import pytest
import torch
from backends.models import loss_alone
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from tuneoff.model.examples import Tokens
from tuneoff.store import StudyFolder
from tuneoff.tasks import Tokenized


def split_of(folder, name):
    return Tokenized.load(StudyFolder.around(folder).data(folder.read_spec().tokens.folder)).splits[name]


def bare_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder.read_spec().source.model.name, dtype=torch.float32)


def reloaded(folder):
    torch.manual_seed(99)  # Whatever a method draws at random must come back from its files.
    if folder.read_spec().source.method.peft_type is None:
        return AutoModelForCausalLM.from_pretrained(folder.weights)
    return PeftModel.from_pretrained(bare_model(folder), folder.weights).eval()


@torch.no_grad()
def validation_loss(model, folder):
    split = split_of(folder, "validation")
    rows = [Tokens.of(split, index) for index in range(len(split))]
    return float(sum(loss_alone(model, row) for row in rows) / sum(row.trained.sum() for row in rows))


def assert_reloads_as_it_ran(folder, result):
    assert result.status == "done", result.cause
    model, spec = reloaded(folder), folder.read_spec()
    assert validation_loss(model, folder) == pytest.approx(result.validation_loss, abs=5e-6)
    assert validation_loss(bare_model(folder), folder) != pytest.approx(result.validation_loss, abs=1e-5)

    tokenizer, split = AutoTokenizer.from_pretrained(spec.source.model.name), split_of(folder, "test")
    for index, prediction in enumerate(folder.read_predictions()):
        ids = torch.tensor([split.prompt(index).tolist()])
        output = model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=spec.predict.generate.max_new_tokens,
        )
        new = [token for token in output[0, ids.shape[1] :].tolist() if token != tokenizer.eos_token_id]
        assert prediction.output == tokenizer.decode(new)
