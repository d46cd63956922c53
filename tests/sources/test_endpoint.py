import json
import socket
import sys
import time
from email.utils import formatdate
from threading import Barrier, Semaphore

import pytest

from tuneoff.errors import InputError, MissingExtraError
from tuneoff.sources import check_endpoint, time_endpoint
from tuneoff.spec import Endpoint, EndpointSettings
from tuneoff.store import StudyFolder

from stand_in import error, said, serving

KEY = "sk-made-up-0123456789"
WORDS = [f"w{n}" for n in range(1, 13)]
ROWS = [{"text": f"{word} is here", "label": word} for word in WORDS]


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("tuneoff.sources.client._FIRST_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def source(server):
    return lambda **settings: Endpoint(endpoint={"url": server.url, "model": "m"} | settings)


@pytest.fixture
def ask(predict, task_of, source):
    def ask(rows=ROWS, generate=None, advance=lambda *_: None, **settings):
        return predict(source(**settings), task_of(rows), advance=advance, **generate or {})

    return ask


def outputs(answered):
    result, rows = answered
    assert result.status == "done", result.cause
    return [row.output for row in rows]


def stored(tmp_path):
    return "".join(file.read_text() for file in (tmp_path / "out").rglob("*") if file.is_file())


# What is sent


def test_a_prompt_is_the_users_message_and_decoding_is_greedy(server, ask):
    assert outputs(ask(ROWS[:1], {"max_new_tokens": 7, "stop": list("abcde")})) == ["w1"]
    [request] = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.body == {
        "model": "m",
        "messages": [{"role": "user", "content": "w1 is here\nLabel:"}],
        "temperature": 0,
        "max_tokens": 7,
        "stop": ["a", "b", "c", "d"],
    }


def test_a_base_model_gets_the_text_and_its_output_ends_with_its_line(server, ask):
    server.respond = lambda _: (200, {"choices": [{"text": " w1\nand on", "finish_reason": "length"}]}, {})
    _, [row] = ask(ROWS[:1], {"one_line": True}, api="completions")
    assert (row.output, row.cut_off) == (" w1", False)
    assert (server.requests[0].path, server.requests[0].prompt) == ("/v1/completions", "w1 is here\nLabel:")


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({"do_sample": True, "top_p": 0.9, "num_beams": 2}, {"temperature": 1, "top_p": 0.9}),
        ({"do_sample": False, "temperature": 0.7}, {"temperature": 0}),
        ({"temperature": 0.7, "extra_body": {"top_k": 3}}, {"temperature": 0.7, "top_k": 3}),
    ],
)
def test_options_are_passed_as_far_as_the_protocol_has_them(server, ask, options, sent):
    ask(ROWS[:1], {"options": options})
    body = server.requests[0].body
    assert {key: body[key] for key in body.keys() - {"model", "messages", "max_tokens"}} == sent


def test_a_chat_goes_with_its_tools_and_a_call_comes_back_as_references_have_it(
    server, source, task_of, predict
):
    def call(id_, city):
        function = {"name": "weather", "arguments": json.dumps({"city": city}, separators=",:")}
        return {"id": id_, "type": "function", "function": function}

    tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
    messages = [
        {"role": "user", "content": "Oslo and Tromsø?"},
        {"role": "assistant", "tool_calls": [call("a", "Oslo")]},
        {"role": "tool", "tool_call_id": "a", "content": "rain"},
        {"role": "assistant", "tool_calls": [call("b", "Tromsø")]},
    ]
    server.respond = lambda _: said(None, "tool_calls", tool_calls=[call("z", "Tromsø")])
    _, [row] = predict(source(), task_of([{"messages": messages, "tools": tools}], prompt=None, target=None))
    assert row.output == row.reference
    body = server.requests[0].body
    _, calling, result = body["messages"]
    assert body["tools"] == tools
    assert result == {"role": "tool", "content": "rain", "tool_call_id": calling["tool_calls"][0]["id"]}


def test_settings_that_a_vendor_refuses_are_renamed_or_left_out_from_then_on(server, ask):
    complaints = {
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
        "stop": "Unsupported parameter: 'stop' is not supported with this model.",
    }
    server.respond = lambda request: next(
        (error(400, text, param=key) for key, text in complaints.items() if key in request.body), said("a; b")
    )
    assert outputs(ask(generate={"stop": ";", "max_new_tokens": 9}, concurrency=1, retries=0)) == ["a"] * 12
    assert len(server.requests) == 12 + 3
    assert server.requests[-1].body["max_completion_tokens"] == 9
    assert "does not support" in ask(generate={"options": {"temperature": 0.5}})[0].cause


def test_a_model_that_reasons_gets_room_for_it_unless_the_study_sets_the_limit(server, ask):
    def respond(request):
        finished = request.body["max_tokens"] > 2000
        return said("a" if finished else None, "stop" if finished else "length", reasoning_content="Hmm")

    server.respond = respond
    assert outputs(ask(concurrency=1)) == ["a"] * 12
    assert len(server.requests) == 12 + 1
    result, _ = ask(generate={"max_new_tokens": 20})
    assert result.status == "failed"
    assert "Raise generate.max_new_tokens" in result.cause


def test_so_many_requests_are_under_way_and_no_more(server, ask):
    three = Barrier(3, timeout=30)

    def respond(request):
        three.wait()
        return server.first_word(request)

    server.respond = respond
    assert outputs(ask(concurrency=3)) == WORDS
    assert server.most_under_way == 3


# What counts as an answer


@pytest.mark.parametrize(
    ("response", "output", "cut_off"),
    [
        (said(""), "", False),
        (said("half of \ud83d", "length"), "half of ?", True),
        (said(None, refusal="I cannot."), "I cannot.", False),
        (said(None, "content_filter"), "", False),
        (error(400, code="content_filter"), "", False),
        (said([{"type": "thinking", "text": "hm"}, {"type": "text", "text": "a"}]), "a", False),
    ],
)
def test_what_the_model_wrote_is_its_answer_even_if_that_is_nothing(server, ask, response, output, cut_off):
    server.respond = lambda _: response
    _, [row] = ask(ROWS[:1])
    assert (row.output, row.cut_off, len(server.requests)) == (output, cut_off, 1)


@pytest.mark.parametrize(
    "response",
    [
        *((200, document, {}) for document in (b"", b"<html>", [], {"choices": []}, {"choices": [7]})),
        *(said(None), said("", None), said("half", "error")),
        *(error(200), error(429), error(500), error(503), None),
    ],
)
def test_a_failed_request_is_repeated_and_never_counts_as_an_answer(server, ask, response):
    server.respond = lambda request: response if server.times_asked(request) <= 3 else said("a")
    result, _ = ask(ROWS[:1], retries=1)
    assert (result.status, len(server.requests)) == ("canceled", 2)
    assert outputs(ask(ROWS[:1], retries=1)) == ["a"]


def test_a_time_out_leaves_only_its_row_for_the_next_run(server, ask):
    server.respond = lambda request: (server.hang if "w3 " in request.prompt else server.first_word)(request)
    result, _ = ask(timeout_seconds=0.5, retries=1)
    assert result.status == "canceled"
    assert "1 of 12 test rows. For 1 test row (number 3), the server sent nothing in 0.5 s" in result.cause

    server.respond, server.requests = server.first_word, []
    assert outputs(ask()) == WORDS
    assert [request.prompt[:2] for request in server.requests] == ["w3"]


def test_a_request_that_the_server_cannot_take_fails_the_run(server, ask):
    too_long = error(400, "over the\ncontext \x1b[2J")
    server.respond = lambda request: too_long if "w3 " in request.prompt else said("a")
    result, _ = ask()
    assert (result.status, len(server.requests)) == ("failed", 12)
    assert "(number 3), the server refused the request with status 400 (over the context [2J)" in result.cause


@pytest.mark.parametrize("answered", [0, 3])
def test_a_server_that_refuses_row_after_row_is_asked_again_by_the_next_run(server, ask, answered):
    server.respond = lambda _: error(400, "no credit") if len(server.requests) > answered else said("a")
    assert ask(concurrency=1)[0].status == "canceled"


def test_a_part_of_the_key_in_a_complaint_is_not_kept(server, ask, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server.respond = lambda _: error(400, f"wrong key: {KEY[:9]}***{KEY[-3:]}. See the manual")
    assert "(wrong key: [key] See the manual)" in ask(key_env="MY_KEY")[0].cause


# Rate limits, and servers that cannot answer


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"Retry-After": "0.3"},
        lambda: {"retry-after-ms": "300"},
        lambda: {"Retry-After": formatdate(time.time() + 1.4, usegmt=True)},
    ],
)
@pytest.mark.parametrize("retries", [0, 1])
def test_nothing_is_sent_until_retry_after_has_passed(server, ask, headers, retries):
    server.respond = lambda _: error(429, headers=headers()) if len(server.requests) == 1 else said("a")
    result, _ = ask(ROWS[:2], concurrency=1, retries=retries)
    assert result.status == ("done" if retries else "canceled")
    assert server.requests[1].at - server.requests[0].at >= 0.3


@pytest.mark.parametrize(
    ("response", "most_requests", "words"),
    [
        (error(401), 2, "status 401. Name a key's variable"),
        (error(404, "no such model"), 2, "(no such model). Check `url`"),
        (error(429, headers={"Retry-After": "3600"}), 2, "asks to wait 3,600 s"),
        (error(500), 10, "status 500"),
    ],
)
def test_a_server_that_answers_nothing_is_soon_left_alone(server, ask, response, most_requests, words):
    server.respond = lambda _: response
    result, _ = ask(concurrency=2, retries=1)
    assert result.status == "canceled"
    assert words in result.cause
    assert len(server.requests) <= most_requests


def test_a_request_that_often_loses_under_a_rate_limit_goes_on_while_others_are_answered(server, ask):
    def respond(request):
        if "w1 " in request.prompt and server.times_asked(request) <= 3:
            turns.release(2)
            while sum("w1 " not in each.prompt for each in server.requests) <= 2 * server.times_asked(
                request
            ):
                time.sleep(0.005)
            return error(429)
        if "w1 " in request.prompt:
            turns.release(12)
        turns.acquire(timeout=30)
        return server.first_word(request)

    server.respond, turns = respond, Semaphore(0)
    assert outputs(ask(concurrency=2, retries=1)) == WORDS


def test_a_server_that_is_down_leaves_the_run_for_later(ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result, _ = ask(url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
    assert result.status == "canceled"
    assert "the connection failed" in result.cause


# Stored answers


def test_a_larger_sample_or_a_repeated_prompt_pays_for_nothing_twice(server, source, task_of, predict):
    rows = [*ROWS, ROWS[0] | {"label": "a much longer reference " * 9}]
    few, _ = predict(source(), task_of(rows, limit={"test": 4}))
    whole = predict(source(concurrency=2), task_of(rows))
    assert outputs(whole) == [*WORDS, "w1"]
    assert len(server.requests) == 12
    assert 0 < few.test_seconds < whole[0].test_seconds == predict(source(), task_of(rows))[0].test_seconds


def test_another_model_or_limit_is_asked_anew(server, ask):
    for settings in ({}, {"model": "other"}, {"generate": {"max_new_tokens": 3}}):
        ask(ROWS[:1], **settings)
    assert len(server.requests) == 3


def test_an_answer_that_a_kill_cut_short_is_the_only_one_asked_again(server, ask, tmp_path):
    ask()
    [log] = (tmp_path / "out/data").iterdir()
    log.write_bytes(log.read_bytes()[:-20])
    assert outputs(ask()) == outputs(ask()) == WORDS
    assert len(server.requests) == 13


def test_an_interruption_does_not_wait_for_the_server_and_keeps_the_answers(server, ask):
    def interrupt(done, _):
        if done == 5 and len(server.requests) == 6:
            raise KeyboardInterrupt

    server.respond = lambda request: (server.hang if "w6 " in request.prompt else server.first_word)(request)
    with pytest.raises(KeyboardInterrupt):
        ask(advance=interrupt, concurrency=1)
    assert server.under_way == 1
    server.respond = server.first_word
    assert outputs(ask()) == WORDS
    assert len(server.requests) == 13


# Keys


@pytest.mark.parametrize("key_env", [None, "MY_KEY"])
def test_only_the_named_variable_is_sent(server, ask, monkeypatch, key_env):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Token: ambient")
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    ask(ROWS[:1], key_env=key_env)
    assert server.requests[0].headers.get("authorization") == (key_env and f"Bearer {KEY}")
    assert "ambient" not in str(server.requests)


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500])
def test_a_key_that_the_server_echoes_is_stored_nowhere(server, ask, monkeypatch, tmp_path, status):
    monkeypatch.setenv("MY_KEY", KEY)
    echo = f"{'.' * 285}{KEY}"
    server.respond = lambda _: said(echo) if status == 200 else error(status, echo)
    result, _ = ask(ROWS[:1], key_env="MY_KEY")
    assert KEY[:10] not in f"{result} {stored(tmp_path)}"


def test_the_key_is_needed_only_while_something_is_left_to_ask(server, ask, monkeypatch):
    monkeypatch.delenv("MY_KEY", raising=False)
    result, _ = ask(key_env="MY_KEY")
    assert (result.status, server.requests) == ("canceled", [])
    assert "MY_KEY is not set" in result.cause
    ask()
    assert outputs(ask(key_env="MY_KEY")) == WORDS


def test_a_redirect_is_not_followed(server, ask):
    with serving() as other:
        server.respond = lambda _: (307, b"", {"Location": f"{other.url}/chat/completions"})
        result, _ = ask()
    assert other.requests == []
    assert other.url in result.cause


# Planning


def test_planning_names_the_extra_that_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(MissingExtraError, match="endpoint"):
        check_endpoint(EndpointSettings(url="http://127.0.0.1:1/v1", model="m"))


def test_planning_refuses_a_malformed_address_and_needs_no_key(server):
    check_endpoint(EndpointSettings(url=server.url, model="m", key_env="NOT_SET"))
    assert server.requests == []
    with pytest.raises(InputError, match="port"):
        check_endpoint(EndpointSettings(url="http://127.0.0.1:80v1", model="m"))


def test_a_forecast_follows_from_a_few_requests_whose_answers_are_kept(
    server, source, task_of, run_of, ask, tmp_path
):
    def slowly(request):
        time.sleep(0.05)
        return server.first_word(request)

    server.respond = slowly
    arguments = run_of(source(concurrency=2)), task_of(ROWS), StudyFolder(tmp_path / "out")
    assert time_endpoint(*arguments) >= 12 * 0.05 / 2
    assert len(server.requests) == 4
    ask()
    assert (time_endpoint(*arguments), len(server.requests)) == (0, 12)

    server.respond = lambda _: error(401)
    with pytest.raises(InputError, match="status 401"):
        time_endpoint(*arguments[:2])
