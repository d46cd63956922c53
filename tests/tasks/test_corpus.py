import csv
import json
import random

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from tuneoff.files import read_jsonl
from tuneoff.tasks import get_metric, get_scorer
from tuneoff.tasks.scoring import Answer
from tuneoff.tasks.scoring.corpus import corpus_score, leave_one_out

# The words of a language, what stands between them, and sacrebleu's tokenizer for it.
LANGUAGES = {
    "English": ("The cats, running to the naïve café, cost $3.50 in 東京 and it is late.", " ", "13a"),
    "Russian": ("Кошка спит на тёплом окне, пока идёт дождь.", " ", "13a"),
    "Korean": ("고양이가 따뜻한 창가에서 잠을 자고 있다.", " ", "13a"),
    "Chinese": ("小猫 在 温暖 的 窗台 上 用 iPhone 睡觉 。", "", "zh"),
    "Japanese": ("猫 は 暖かい 窓辺 で 眠って います 。", "", "char"),
    "Thai": ("แมว นอน อยู่ ริม หน้าต่าง ที่ อบอุ่น", "", "char"),
}


def corpus(language, size=12):
    """Outputs of up to seven words, some empty, each with two references."""
    (sentence, space, _), rng = LANGUAGES[language], random.Random(0)

    def text(fewest):
        vocabulary = sentence.split()
        return space.join(sorted(rng.choices(vocabulary, k=rng.randint(fewest, 7)), key=vocabulary.index))

    return [Answer(text(0), (text(4), text(2))) for _ in range(size)]


def statistics(name, answers, labels=()):
    return [score.statistics for score in get_metric(name).scores(answers, labels)]


@pytest.mark.parametrize("name", ["bleu", "chrf"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_bleu_and_chrf_are_sacrebleus_with_and_without_each_group(name, language):
    metric = sacrebleu.BLEU(tokenize=LANGUAGES[language][2]) if name == "bleu" else sacrebleu.CHRF()

    def expected(answers):
        references = list(zip(*(each.references for each in answers), strict=True))
        return metric.corpus_score([each.output for each in answers], references).score / 100

    answers, groups = corpus(language), np.array([0] * 9 + [1, 2, 2])
    whole, without = leave_one_out(name, statistics(name, answers), groups)
    assert 0 < whole == pytest.approx(expected(answers))
    rests = [[each for each, group in zip(answers, groups, strict=True) if group != out] for out in range(3)]
    assert without == pytest.approx(list(map(expected, rests)))


@pytest.mark.parametrize("output", ["", "x y z w", "a b", "a x b y c", "a b c d e f g"])
def test_bleu_is_sacrebleus_where_orders_have_no_match(output):
    expected = sacrebleu.corpus_bleu([output], [["a b c d e"]]).score / 100
    assert corpus_score("bleu", statistics("bleu", [Answer(output, ("a b c d e",))])) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("name", ["rouge1", "rouge2", "rougeL"])
def test_rouge_on_english_is_rouge_scores_with_stems(name):
    answers = [*corpus("English", 40), Answer("A cat runs", ("cats running",))]
    scorer = RougeScorer([name], use_stemmer=True)
    assert [score.score for score in get_metric(name).scores(answers, ())] == pytest.approx(
        [scorer.score_multi(each.references, each.output)[name].fmeasure for each in answers]
    )


def test_rouge_l_takes_texts_whose_table_of_word_pairs_would_fill_the_memory():
    assert get_scorer("rougeL")("one two " * 20_000, "two three " * 20_000) == 0.5


@pytest.mark.parametrize(
    ("name", "output", "reference", "score"),
    [
        ("rouge1", "Кошка спит дома.", "кошка спит на окне", 4 / 7),
        ("rouge2", "我爱小猫", "我爱小狗。", 2 / 3),
        ("rougeL", "猫が好き", "犬が好き", 3 / 4),
        ("rougeL", "나는 밥을 먹는다", "나는 빵을 먹는다", 2 / 3),
        ("rouge1", "grün für Männer", "grün für Frauen", 2 / 3),
    ],
)
def test_rouge_keeps_the_letters_of_other_languages(name, output, reference, score):
    assert get_scorer(name)(output, reference) == pytest.approx(score)


def test_rouge_scores_a_russian_row_among_english_ones():
    answers = [*corpus("English", 40), Answer("да", ("да",))]
    assert get_metric("rouge1").scores(answers, ())[-1].score == 1


@pytest.mark.parametrize("name", ["rouge2", "rougeL"])
def test_rouge_is_rouge_scores_on_real_summaries(real_data, name):
    rows = list(read_jsonl(real_data / "scitldr/test.jsonl"))[:150]
    answers = [Answer(row["source"][0], tuple(row["target"])) for row in rows]
    scorer = RougeScorer([name], use_stemmer=True)
    assert [score.score for score in get_metric(name).scores(answers, ())] == pytest.approx(
        [scorer.score_multi(each.references, each.output)[name].fmeasure for each in answers]
    )


def test_macro_f1_without_each_group_is_scikit_learns_on_the_rest():
    rng = np.random.default_rng(0)
    true = rng.zipf(1.7, 60).astype(str)  # Some classes have one item, and go with its group.
    predicted = np.where(rng.random(60) < 0.6, true, rng.integers(1, 12, 60).astype(str))
    answers = [Answer(output, (reference,)) for output, reference in zip(predicted, true, strict=True)]
    groups = np.arange(60) % 17
    whole, without = leave_one_out("macro-f1", statistics("macro-f1", answers, list(predicted)), groups)
    assert whole == pytest.approx(f1_score(true, predicted, average="macro"))
    assert without == pytest.approx(
        [f1_score(true[groups != each], predicted[groups != each], average="macro") for each in range(17)]
    )


def test_macro_f1_over_arrays_is_scikit_learns_for_several_labels():
    rng = random.Random(0)
    true, predicted = ([rng.sample("abcd", rng.randint(0, 3)) for _ in range(30)] for _ in range(2))
    answers = [Answer(json.dumps(a), (json.dumps(b),)) for a, b in zip(predicted, true, strict=True)]
    columns = MultiLabelBinarizer().fit(true).transform
    assert corpus_score("macro-f1", statistics("macro-f1", answers)) == pytest.approx(
        f1_score(columns(true), columns(predicted), average="macro")
    )


@pytest.mark.parametrize("name", ["exact", "macro-f1"])
def test_an_invented_label_is_unparsed_and_a_real_one_is_wrong(name):
    answers = [Answer(output, ("cat", "kitten")) for output in (" Cat.", "kitten", "dog", "cow", "")]
    scores = get_metric(name).scores(answers, ["cat", "<think>It barks.</think>dog"])
    assert [(each.score, each.parsed) for each in scores] == [(1, 1), (1, 1), (0, 1), (0, 0), (0, 0)]


def test_pubmedqa_gives_its_published_figures(real_data):
    rows = list(csv.DictReader((real_data / "pubmedqa-labels/test.csv").read_text().splitlines()))
    scores = get_metric("macro-f1").scores([Answer(row["answer"], (row["reference"],)) for row in rows], ())
    assert sum(each.score for each in scores) / 500 == 0.780
    assert round(corpus_score("macro-f1", [each.statistics for each in scores]), 4) == 0.7219
