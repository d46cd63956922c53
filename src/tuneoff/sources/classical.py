"""The baselines that learn from the training text: the commonest target, and TF-IDF."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.sparse import csr_matrix, hstack
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from tuneoff.tasks import Example, PromptFormat, Task
from tuneoff.tasks.examples import Chat
from tuneoff.tasks.splits import answer_of, sample

Predictor = Callable[[Sequence[Example]], list[str]]

# Bounds on time and memory.
_MOST_CHARACTERS_OF_A_ROW = 20_000
_MOST_CHARACTERS = 40_000_000
_MOST_CHARACTERS_FOR_SUBWORDS = 4_000_000
_MOST_WEIGHTS = 30_000_000
_MOST_SVM_WORK = 800_000_000  # Classes times stored features.
_FEWEST_SAMPLED_ROWS_OF_A_CLASS = 50
_MOST_NEIGHBOURS_BY_A_TERM = 10_000
_MOST_SIMILARITIES = 10_000_000

_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u0652\u0900-\u0963\u0966-\u0dff"
# A word with its vowel marks, or one other character: a sign, an emoji, or of a script without spaces.
_WORD = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S"
_counter = partial(HashingVectorizer, n_features=2**22, alternate_sign=False, norm=None, dtype=np.float32)


def fit_majority(task: Task) -> Predictor:
    counts = Counter(map(answer_of, task.splits["train"]))
    commonest = max(sorted(counts), key=counts.__getitem__)
    return lambda examples: [commonest] * len(examples)


def fit_tfidf(task: Task) -> Predictor:
    """A linear classifier for labels, and else the target of the most similar training row."""
    text_of = partial(_own_text, task.prompt_format)
    train = list(task.splits["train"])
    characters = sum(len(text_of(example)) for example in train)
    train = sample(train, len(train) * _MOST_CHARACTERS // max(characters, 1), every_class=True)
    targets = [answer_of(example) for example in train]
    classes = len(set(targets))

    terms = _Terms(subwords=characters <= _MOST_CHARACTERS_FOR_SUBWORDS)
    vectors = terms.fit([text_of(example) for example in train])
    majority = fit_majority(task)
    if classes == 1 or not vectors.nnz:
        return majority
    predict = _fit_classifier(vectors, train) if task.labels else _fit_nearest(vectors, targets)
    [commonest] = majority(train[:1])
    return lambda examples: [
        commonest if target is None else target
        for target in predict(terms.transform([text_of(example) for example in examples]))
    ]


def _own_text(form: PromptFormat, example: Example) -> str:
    """What a prompt holds of its row, without the words of the template or the study's system prompt."""
    if not isinstance(example, Chat):
        values = list(example.prompt_pieces[1::2])
    elif not form.pieces:
        values = [turn.text for turn in example.turns[:-1]]
    else:
        values, rest = [turn.text for turn in example.turns[:-2]], example.turns[-2].text
        rest = rest.removeprefix(form.pieces[0]).removesuffix(form.pieces[-1])
        for words in filter(str.strip, form.pieces[2:-1:2]):
            rest = rest.replace(words, "\n", 1)
        values.append(rest)
    text = "\n".join(values).removeprefix(form.system or "").strip()
    half = _MOST_CHARACTERS_OF_A_ROW // 2
    return text if len(text) <= 2 * half else f"{text[:half]} {text[-half:]}"


class _Terms:
    """TF-IDF of words and their pairs, beside that of the pieces of words. Hashing bounds the vocabulary."""

    def __init__(self, *, subwords: bool) -> None:
        self._counters = [_counter(token_pattern=_WORD, ngram_range=(1, 2))]
        self._counters += [_counter(analyzer="char_wb", ngram_range=(2, 5))] * subwords
        self._known: list[tuple[np.ndarray, np.ndarray]] = []

    def fit(self, texts: list[str]) -> csr_matrix:
        counts = [counter.transform(texts) for counter in self._counters]
        for each in counts:
            rows = each.getnnz(axis=0)
            # What every row has, such as an instruction, tells none from another.
            columns = np.flatnonzero((rows > 0) & (rows < len(texts)))
            idf = 1 + np.log((1 + len(texts)) / (1 + rows[columns]))
            self._known.append((columns, idf))
        return self._weighted(counts)

    def transform(self, texts: list[str]) -> csr_matrix:
        return self._weighted([counter.transform(texts) for counter in self._counters])

    def _weighted(self, counts: list[csr_matrix]) -> csr_matrix:
        parts = []
        for each, (columns, idf) in zip(counts, self._known, strict=True):
            part = each[:, columns]
            part.data = (1 + np.log(part.data)) * idf[part.indices]
            parts.append(normalize(part, copy=False) if part.nnz else part)
        return hstack(parts, format="csr")


def _fit_classifier(vectors: csr_matrix, train: list[Example]) -> Callable[[csr_matrix], list[str | None]]:
    """A linear support vector machine. Where the classes are too many for one, the nearest class mean."""
    labels, numbers = np.unique([answer_of(example) for example in train], return_inverse=True)
    affordable = len(train) * _MOST_SVM_WORK // (len(labels) * vectors.nnz)
    terms = np.sort(np.argsort(-vectors.getnnz(axis=0), kind="stable")[: _MOST_WEIGHTS // len(labels)])
    too_few_rows = affordable < min(len(train), _FEWEST_SAMPLED_ROWS_OF_A_CLASS * len(labels))
    if too_few_rows or len(terms) < min(vectors.shape[1], 10 * len(labels)):
        members = csr_matrix((np.ones(len(train)), (numbers, np.arange(len(train)))))
        return _fit_nearest(normalize(members @ vectors), labels.tolist())

    drawn = {example.id for example in sample(train, affordable, every_class=True)}
    rows = [at for at, example in enumerate(train) if example.id in drawn]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        machine = LinearSVC(dual=True, tol=0.1, max_iter=100, random_state=0)
        machine.fit(vectors[rows][:, terms], numbers[rows])
    return lambda asked: labels[machine.predict(asked[:, terms])].tolist()


def _fit_nearest(vectors: csr_matrix, targets: list[str]) -> Callable[[csr_matrix], list[str | None]]:
    """The target of the most similar vector, or None if none has a term in common."""
    # The commonest terms of a large set cost nearly all of the time, and say the least.
    terms = np.flatnonzero(vectors.getnnz(axis=0) <= _MOST_NEIGHBOURS_BY_A_TERM)
    by_term, step = vectors[:, terms].T.tocsr(), max(1, _MOST_SIMILARITIES // len(targets))

    def predict(asked: csr_matrix) -> list[str | None]:
        asked = asked[:, terms]
        blocks = (asked[at : at + step] @ by_term for at in range(0, asked.shape[0], step))
        return [
            targets[row.indices[row.data.argmax()]] if row.nnz else None for each in blocks for row in each
        ]

    return predict
