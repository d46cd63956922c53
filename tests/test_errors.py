import json

import pytest

from tuneoff.errors import InputError, MissingExtraError, import_extra, suggest


def test_a_typo_gets_the_nearest_choice_in_its_own_spelling():
    assert suggest("lorra", ["IA3", "LoRA"]) == "Did you mean 'LoRA'?"


def test_a_word_like_no_choice_gets_a_list_that_stays_short():
    assert suggest("zzz", ["a", "b"]) == "Choose from: a, b."
    assert suggest("zzz", map(str, range(100))) == "Choose from: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ...."


def test_an_installed_extra_is_returned():
    assert import_extra("json", "any") is json


def test_a_missing_extra_is_named_and_is_both_bad_input_and_an_import_error():
    with pytest.raises(MissingExtraError, match="'excel' extra") as caught:
        import_extra("a_module_that_nobody_has", "excel")
    assert isinstance(caught.value, InputError)
    assert isinstance(caught.value, ImportError)
