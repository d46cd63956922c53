"""Ask a server that speaks OpenAI's protocol for the answers that a study does not have yet."""

import math
from collections import deque
from collections.abc import Callable
from itertools import islice
from threading import Thread

from pydantic import JsonValue

from tuneoff.errors import InputError, import_extra
from tuneoff.files import digest
from tuneoff.sources.answer_log import AnswerLog
from tuneoff.sources.client import Client
from tuneoff.sources.replies import Reply, UnansweredError
from tuneoff.sources.requests import Body, default_limit, request_for
from tuneoff.spec import Endpoint, EndpointSettings, RunSpec
from tuneoff.store import Result, StudyFolder
from tuneoff.tasks import Task
from tuneoff.tasks.task import cite

_FAILURES_IN_A_ROW = 4
_FEWEST_TIMED, _MOST_TIMED = 4, 16
_POLL_SECONDS = 0.2


def check_endpoint(settings: EndpointSettings) -> None:
    """Raise InputError if the extra is missing or the address is malformed. It needs no key or network."""
    import_extra("openai", "endpoint")
    try:
        Client(settings.model_copy(update={"key_env": None}), default_limit=1).close()
    except Exception as error:  # Those of the HTTP library have no common base.
        raise InputError(f"Cannot ask {settings.url}: {error}.") from None


def ask_endpoint(
    spec: RunSpec, task: Task, study: StudyFolder, advance: Callable[[int, int], None]
) -> tuple[list[Reply], Result]:
    """A reply for each test example, and the time that they took. Raises UnansweredError without one."""
    asking = _Asking(spec, task, study)
    total = len(asking.keys)
    asking.ask(asking.missing(), lambda left: advance(total - left, total))
    answers = asking.log.answers
    replies = [answers[key].reply for key in asking.keys]
    if all(reply.still_thinking and reply.cut_off for reply in replies):
        raise UnansweredError(
            "The length limit ended every reply before its answer began. Raise generate.max_new_tokens.",
            is_lasting=True,
        )
    seconds = sum(answers[key].seconds for key in dict.fromkeys(asking.keys))
    provenance: dict[str, JsonValue] = {"temperature_refused": True} if asking.temperature_refused else {}
    return replies, Result(test_seconds=seconds, provenance=provenance)


def time_endpoint(spec: RunSpec, task: Task, study: StudyFolder | None = None) -> float:
    """The seconds that the test split will take, from a few real requests. Raises InputError if they fail.

    With a study's folder, the answers are stored there, and those that it has already take no time.
    """
    asking = _Asking(spec, task, study)
    at_once, missing = asking.settings.concurrency, asking.missing()
    few = min(at_once * math.ceil(_FEWEST_TIMED / at_once), _MOST_TIMED, len(missing))
    if not few:
        return 0.0
    timed = dict(islice(missing.items(), 0, len(missing) // few * few, len(missing) // few))
    asking.ask(timed, lambda _: None)
    seconds = sum(asking.log.answers[key].seconds for key in timed)
    return seconds * math.ceil(len(missing) / at_once) / math.ceil(few / at_once)


class _Asking:
    def __init__(self, spec: RunSpec, task: Task, study: StudyFolder | None) -> None:
        assert isinstance(spec.source, Endpoint)
        self.settings, self._task = spec.source.endpoint, task
        requests = [request_for(each, self.settings, spec.predict.generate) for each in task.splits["test"]]
        self._default_limit = default_limit(task, self.settings, spec.predict.generate)
        self.keys = [digest(request) for request in requests]
        self._requests = dict(zip(self.keys, requests, strict=True))
        self.log = AnswerLog(study.data(f"answers-{spec.source.id}.jsonl") if study else None)
        self.temperature_refused = False

    def missing(self) -> dict[str, Body]:
        return {key: request for key, request in self._requests.items() if key not in self.log.answers}

    def ask(self, requests: dict[str, Body], report: Callable[[int], None]) -> None:
        """Log the answers to these requests, and report how many are left. Raises if any stay so."""
        if not requests:
            return
        client = Client(self.settings, self._default_limit)
        before = len(self.log.answers)
        self.log.start_clock()
        failures = _ask_all(
            client,
            requests,
            self.log,
            self.settings.concurrency,
            lambda: report(len(requests) - len(self.log.answers) + before),
        )
        self.temperature_refused = any(map(client.omits_temperature, requests.values()))
        if failures:
            raise self._unanswered(failures)

    def _unanswered(self, failures: dict[str, UnansweredError]) -> UnansweredError:
        worst = max(failures.values(), key=lambda error: (error.ends_all, error.is_lasting))
        ids = {example.id: key for example, key in zip(self._task.splits["test"], self.keys, strict=True)}
        failed = [id_ for id_, key in ids.items() if key in failures and str(failures[key]) == str(worst)]
        left = sum(key not in self.log.answers for key in self.keys)
        # A server that refuses row after row minds the key or the account, and the next run may fare better.
        is_lasting = worst.is_lasting and len(self.missing()) == len(failures) < len(self._requests)
        return UnansweredError(
            f"{self.settings.url} has not answered {left:,} of {len(self.keys):,} test rows. "
            f"For {cite(failed, 'test')}, {worst}. "
            f"{'A run with --retry-failed' if is_lasting else 'The next run'} asks only for those left.",
            is_lasting=is_lasting,
        )


def _ask_all(
    client: Client, requests: dict[str, Body], log: AnswerLog, at_once: int, report: Callable[[], None]
) -> dict[str, UnansweredError]:
    """Log the answers as they arrive, and return the failures. It gives up after several in a row."""
    waiting, failures, crashes = deque(requests), dict[str, UnansweredError](), list[Exception]()
    in_a_row = 0

    def work() -> None:
        nonlocal in_a_row
        while not client.stopped.is_set():
            try:
                key = waiting.popleft()
            except IndexError:
                return
            try:
                log.add(key, client.ask(requests[key]))
                in_a_row = 0
            except UnansweredError as error:
                failures[key], in_a_row = error, in_a_row + 1
                if error.ends_all or in_a_row >= max(_FAILURES_IN_A_ROW, at_once):
                    client.stopped.set()
            except Exception as error:
                crashes.append(error)
                client.stopped.set()

    # Not a pool, whose threads would keep the process alive after Ctrl-C until the server answers.
    threads = [Thread(target=work, daemon=True) for _ in range(min(at_once, len(requests)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(_POLL_SECONDS)
                report()
    finally:
        client.stopped.set()
    client.close()
    if crashes:
        raise crashes[0]
    return failures
