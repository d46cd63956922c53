"""Send requests to one server from several threads, with retries, and in the form that it accepts."""

import json
import os
import random
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any

from tuneoff.errors import import_extra
from tuneoff.files import value_at
from tuneoff.sources.replies import Reply, UnansweredError, read_reply
from tuneoff.sources.requests import Body
from tuneoff.spec import EndpointSettings

TOKENS_TO_THINK = 8192
LONGEST_WAIT_SECONDS = 300

_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 8
_PATHS = {"chat": "/chat/completions", "completions": "/completions"}
_FILTERED = ("content_filter", "content_policy_violation", "invalid_prompt")
_UNSUPPORTED = re.compile(r"unsupported|(?:not|n't) (?:support|allowed)|only|deprecated", re.IGNORECASE)
_MOST_CHARACTERS_QUOTED = 300
_TELLING_CHARACTERS = 6
_SHORTEST_SECRET = 12  # Below this a key is a placeholder, such as `none`, and may well be a true answer.


class _BusyError(Exception):
    """A failure that may pass."""

    def __init__(self, cause: str, *, retry_after: float | None = None, is_rate_limit: bool = False) -> None:
        super().__init__(cause)
        self.retry_after, self.is_rate_limit = retry_after, is_rate_limit


class Client:
    """A connection to one server, which several threads may share.

    The `openai` client's own retries are off: they cannot be stopped, and pause only one thread.
    """

    def __init__(self, settings: EndpointSettings, default_limit: int) -> None:
        self.stopped = Event()
        """Once this is set, nothing more is sent."""
        self._settings, self._default_limit, self._key = settings, default_limit, _read_key(settings)
        self._refused: set[str] = set()
        self._thinks = False
        self._paused_until = 0.0
        self._answered_at = 0.0
        self._openai = openai = import_extra("openai", "endpoint")
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key="unused",
            timeout=settings.timeout_seconds,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, event_hooks={"request": [self._set_headers]}
            ),
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, request: Body) -> Reply:
        """The reply to a request. A model that turns out to reason is asked again, with room for that."""
        body = self._adapted(request)
        reply = self._with_retries(request)
        self._thinks |= reply.still_thinking
        if reply.still_thinking and self._adapted(request) != body:
            reply = self._with_retries(request)
        if len(self._key) < _SHORTEST_SECRET:
            return reply
        return reply.model_copy(update={"text": reply.text.replace(self._key, "[key]")})

    def omits_temperature(self, request: Body) -> bool:
        """Whether a request goes without the default temperature of 0, because the server refused that."""
        return "temperature" not in self._adapted(request)

    def _adapted(self, request: Body) -> Body:
        """The request with our defaults, as far as the server and its model have been found to take them."""
        defaults = {"temperature": 0, "max_tokens": self._default_limit + TOKENS_TO_THINK * self._thinks}
        if "temperature" in self._refused:
            del defaults["temperature"]
        body = defaults | request
        if "max_tokens" in self._refused or "max_completion_tokens" in body:
            body.setdefault("max_completion_tokens", body.pop("max_tokens"))
        if "stop" in self._refused or self._thinks:  # Outputs are cut at stop strings afterwards, too.
            body.pop("stop", None)
        return body

    def _with_retries(self, request: Body) -> Reply:
        failures, retry_at, began_at = 0, 0.0, time.monotonic()
        while self._wait_until(retry_at):
            try:
                if reply := self._send(request):
                    self._answered_at = time.monotonic()
                    return reply
            except _BusyError as busy:
                # Threads compete under a rate limit, and one may lose many times while the run goes well.
                if busy.is_rate_limit and self._answered_at > began_at:
                    failures, began_at = 0, time.monotonic()
                failures += 1
                if (wait := busy.retry_after or 0) > LONGEST_WAIT_SECONDS:
                    raise UnansweredError(f"{busy}, and asks to wait {wait:,.0f} s", ends_all=True) from None
                self._paused_until = max(self._paused_until, time.monotonic() + wait)
                if failures > self._settings.retries:
                    raise UnansweredError(str(busy)) from None
                backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** (failures - 1), _LONGEST_BACKOFF_SECONDS)
                retry_at = time.monotonic() + (wait or backoff * random.uniform(0.75, 1))
        raise UnansweredError("the asking was stopped")

    def _wait_until(self, moment: float) -> bool:
        """Wait for a moment, and for the end of any pause that the server asks for. False once stopped."""
        while not self.stopped.is_set() and (left := max(moment, self._paused_until) - time.monotonic()) > 0:
            self.stopped.wait(left)
        return not self.stopped.is_set()

    def _send(self, request: Body) -> Reply | None:
        """Send a request once. None if the server refused a setting, which the next attempt does without."""
        body = self._adapted(request)
        try:
            content = self._client.post(_PATHS[self._settings.api], body=body, cast_to=bytes)
        except self._openai.APITimeoutError:
            raise _BusyError(f"the server sent nothing in {self._settings.timeout_seconds:g} s") from None
        except self._openai.APIConnectionError as error:
            raise _BusyError(f"the connection failed{self._quoted(error.__cause__)}") from None
        except self._openai.APIStatusError as error:
            said = value_at(error.body, "message") or value_at(error.body, "detail") or error.body
            if error.status_code not in (400, 413, 422):
                raise self._failure(error.response, said) from None
            if value_at(error.body, "code") in _FILTERED:
                return Reply(text="")
            self._refused |= _refused_settings(f"{value_at(error.body, 'param')} {said}")
            if self._adapted(request) != body:
                return None
            cause = f"the server refused the request with status {error.status_code}{self._quoted(said)}"
            raise UnansweredError(cause, is_lasting=True) from None
        response = None
        with suppress(ValueError, RecursionError):
            response = json.loads(content)
        if reply := read_reply(response):
            return reply
        raise _BusyError(f"the response held no answer{self._quoted(value_at(response, 'error', 'message'))}")

    def _failure(self, response: Any, said: Any) -> Exception:
        status, variable = response.status_code, self._settings.key_env
        cause = f"the server sent status {status}"
        if status in (408, 409, 425, 429) or status >= 500:
            wait = _retry_after(response.headers)
            return _BusyError(cause + self._quoted(said), retry_after=wait, is_rate_limit=status == 429)
        if status in (401, 403):  # Not its own words, which often hold a part of the key.
            cause += f". Check the key in {variable}" if variable else ". Name a key's variable in `key_env`"
        elif response.is_redirect:
            cause += f", a redirect{self._quoted(response.headers.get('location'))}. Correct `url`"
        else:
            cause += self._quoted(said) + ". Check `url`, `model` and `api`" * (status in (404, 405))
        return UnansweredError(cause, ends_all=True)

    def _set_headers(self, request: Any) -> None:
        """Replace all of the client's headers, since it takes some from OPENAI_* variables."""
        request.headers.clear()
        request.headers.update(
            {
                "Host": request.url.netloc.decode(),
                "User-Agent": "tuneoff",
                "Accept": "application/json",
                "Content-Type": "application/json",
                "Content-Length": str(len(request.content)),
            }
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        )

    def _quoted(self, said: Any) -> str:
        """Someone else's words, made fit to be stored and printed. Some quote a part of the key."""
        size = min(len(self._key), _TELLING_CHARACTERS)
        parts = [self._key[at : at + size] for at in range(len(self._key) - size + 1)] if self._key else []
        words = str(said or "").split()[:_MOST_CHARACTERS_QUOTED]
        text = " ".join("[key]" if any(part in word for part in parts) else word for word in words)
        return f" ({''.join(filter(str.isprintable, text[:_MOST_CHARACTERS_QUOTED]))})" if text else ""


def _read_key(settings: EndpointSettings) -> str:
    if not settings.key_env:
        return ""
    key = os.environ.get(settings.key_env, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        fault = "holds characters that no key has" if key else "is not set"
        raise UnansweredError(
            f"The variable {settings.key_env} {fault}. Put the key of {settings.url} in it."
        )
    return key


def _refused_settings(message: str) -> set[str]:
    """The settings that a server's complaint says it does not take, of those that we can do without."""
    named = set(re.findall(r"\b(?:max_tokens|temperature|stop)\b", message))
    if "max_completion_tokens" not in message:
        named.discard("max_tokens")
    return named if _UNSUPPORTED.search(message) else set()


def _retry_after(headers: Any) -> float | None:
    """The seconds that a server asks to wait, which it gives as milliseconds, seconds or a date."""
    with suppress(ValueError):
        return max(0, float(headers.get("retry-after-ms", "")) / 1000)
    with suppress(ValueError):
        return max(0, float(headers.get("retry-after", "")))
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
