import pytest
from sklearn.metrics import precision_recall_fscore_support

from tuneoff.tasks.scoring import Answer
from tuneoff.tasks.scoring.breakdown import Tally, class_results, field_results


def answers(outputs, references):
    return [Answer(output, (reference,)) for output, reference in zip(outputs, references, strict=True)]


def test_each_class_has_scikit_learns_figures_and_its_own_spelling():
    true = ["Cat"] * 5 + ["Dog"] * 3 + ["Owl"]
    predicted = ["Cat", "Cat", "Cat", "Dog", "Yak", "Dog", "Cat", "Dog", "Dog"]
    results = class_results(answers([f"<think>Hm.</think> {each.lower()}" for each in predicted], true))
    names = [each.name for each in results.classes]
    assert names == ["Cat", "Dog", "Owl"]
    expected = precision_recall_fscore_support(true, predicted, labels=names, zero_division=0)
    for figure, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [getattr(each, figure) for each in results.classes] == pytest.approx(values)
    assert results.confusion == {
        ("Cat", "Cat"): 3, ("Cat", "Dog"): 1, ("Cat", None): 1,
        ("Dog", "Dog"): 2, ("Dog", "Cat"): 1, ("Owl", "Dog"): 1,
    }  # fmt: skip


def test_sets_of_labels_have_classes_and_no_confusion():
    results = class_results(answers(['["b"]', '["a"]', "no"] * 2, ['["a", "b"]', '["b"]', '["b"]'] * 2))
    assert results.classes == [Tally("b", 6, 2, 2), Tally("a", 2, 2, 0)]
    assert not results.confusion


def test_each_field_is_counted_where_it_is_wanted_or_given():
    references = ['{"day": "Mon", "who": {"age": 3}}', '{"day": "Tue"}', '{"day": "Wed"}', "{}"]
    outputs = ['{"day": "Mon", "who": {"age": 4}}', '{"day": "Tue", "pet": ["a", "b"]}', '{"day": ', "{}"]
    assert field_results(answers(outputs, references)) == [
        Tally("day", 3, 2, 2),
        Tally("who.age", 1, 1, 0),
        Tally("pet", 0, 2, 0),
    ]


def test_other_tasks_have_neither():
    prose = [f"Sentence {at}." for at in range(9)]
    assert (class_results(answers(prose, prose)), field_results(answers(prose, prose))) == (None, [])
    assert class_results(answers(['{"a": 1}'] * 9, ['{"a": 1}'] * 9)) is None
