import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from tests.prompting.server import build_completion_response, respond_in_uppercase

UPPERCASE_STORIES = [f"STORY {n}" for n in range(6)]


@pytest.fixture
def run_on_endpoint(run_few_shot, server, write_records):
    def run_command(flags="", file=None, model="big"):
        server.calls.clear()
        return run_few_shot(model, file or write_records(), f"--endpoint {server.url} {flags}")

    return run_command


def test_prompt_has_cmhg_layout_and_truncated_articles(run_on_endpoint, server, write_records):
    examples = write_records([("one\ntwo", "First"), ("བོད་ཀྱི་", "Second")], "examples.jsonl")
    file = write_records([("ᠮᠣ\u202fᠤᠨ and more",), (" ",)])
    result = run_on_endpoint(
        f"--examples {examples} --max-characters 6 --instruction 'In {{language}}.'", file
    )
    assert result.lines == ["ᠮᠣ\u202fᠤᠨ", ""]
    (call,) = server.calls
    example_sections = ["Content: one tw\nTitle: First", "Content: བོད་\nTitle: Second"]
    layout = "In Tibetan.\n\n### Example 1/2:\n{}\n\n### Example 2/2:\n{}\n\n"
    layout += "### Task:\nContent: ᠮᠣ\u202fᠤᠨ\nTitle:"
    assert call.prompt in (layout.format(*example_sections), layout.format(*example_sections[::-1]))
    assert call.path == "/v1/chat/completions"
    assert (call.body["model"], call.body["temperature"]) == ("big", 0)


def test_subset_gets_same_examples_without_its_titles(run_on_endpoint, server, write_records):
    full_file = write_records(30)
    run_on_endpoint(file=full_file)
    assert not any(f"head {call.text.split()[1]}\n" in call.prompt for call in server.calls)
    subset_file = write_records([("story 7",), ("story 3", "head 3")], "part.jsonl")
    assert (
        run_on_endpoint(f"--examples {full_file}", subset_file).lines == ["STORY 7", "STORY 3"]
        and not server.calls
    )
    same_title_file = write_records([("another story", "head 1")], "same-title.jsonl")
    assert "there are 1" in run_on_endpoint(f"--examples {write_records(2)}", same_title_file).err


def test_concurrent_requests_preserve_output_order(run_on_endpoint, server, tmp_path):
    barrier = threading.Barrier(3, timeout=20)
    server.reply = lambda call: (barrier.wait(), respond_in_uppercase(call))[1]
    assert run_on_endpoint(f"--concurrency 3 --retries 0 -o {tmp_path}/out.jsonl").status == 0
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [row["output"] for row in rows] == UPPERCASE_STORIES


def test_transient_errors_are_retried(run_on_endpoint, server):
    error_responses = [(503, "busy"), None, (429, "slow down", ("Retry-After", "0.3"))]
    server.reply = lambda call: (
        error_responses.pop() if error_responses else respond_in_uppercase(call)
    )
    assert run_on_endpoint("--concurrency 1").lines == UPPERCASE_STORIES
    assert len(server.calls) == 9 and server.calls[1].time - server.calls[0].time >= 0.3


def test_unresponsive_server_times_out(run_on_endpoint, server):
    release_event = threading.Event()
    server.reply = lambda _: release_event.wait(30) and None
    assert "did not answer within --timeout 1" in run_on_endpoint("--timeout 1 --retries 0").err
    release_event.set()


@pytest.mark.parametrize(
    ("reply", "cause", "is_prompt_error"),
    [
        ((500, "broken\nbadly"), "answered 500: broken badly", False),
        (None, "cannot be reached", False),
        ((200, "<html>"), "not answer with a chat completion: <html>", False),
        ((200, {"choices": []}), "not answer with a chat completion", False),
        (build_completion_response({"text": "a"}), "not answer with a chat completion", False),
        ((400, "too long"), "answered 400: too long", True),
        (build_completion_response(None), "wrote no answer", True),
        (build_completion_response("<think>hm", "length"), "ran out of tokens", True),
        (build_completion_response("Okay, so the", "length"), "ran out of tokens", True),
        (build_completion_response("Half a", "content_filter"), "aborted its answer", True),
    ],
)
def test_failure_is_reported_and_not_cached(
    run_on_endpoint, server, tmp_path, reply, cause, is_prompt_error
):
    server.reply = lambda call: reply if call.text == "story 4" else respond_in_uppercase(call)
    failed = run_on_endpoint(f"--concurrency 1 --retries 1 -o {tmp_path}/out.txt")
    assert failed.status == 1 and cause in failed.err and failed.err.count("\n") == 1
    assert not (tmp_path / "out.txt").exists()
    assert "story 5" not in [call.text for call in server.calls]
    allowed = run_on_endpoint("--concurrency 1 --retries 0 --allow-empty")
    if is_prompt_error:
        assert "news.jsonl, line 5" in failed.err and cause in allowed.log
        assert allowed.lines == [*UPPERCASE_STORIES[:4], "", UPPERCASE_STORIES[5]]
    else:
        assert allowed.status == 1
    server.reply = respond_in_uppercase
    assert run_on_endpoint().lines == UPPERCASE_STORIES
    assert {"story 4"} <= {call.text for call in server.calls} <= {"story 4", "story 5"}


@pytest.mark.parametrize("is_truncated", [True, False])
def test_reasoning_cached_by_earlier_version_is_not_served(
    run_on_endpoint, tmp_path, server, is_truncated
):
    cache = tmp_path / "answers.sqlite"
    run_on_endpoint(f"--cache {cache}")
    text = "Okay, I need a headline" + ("" if is_truncated else ".\n\nThe main point is")
    with closing(sqlite3.connect(cache)) as database, database:
        answer = json.dumps({"text": text, "is_cut": is_truncated})
        database.execute("UPDATE answers SET answer = ?", [answer])
    assert run_on_endpoint(f"--cache {cache}").lines == UPPERCASE_STORIES
    assert run_on_endpoint(f"--cache {cache}").lines == UPPERCASE_STORIES and not server.calls


def test_separate_reasoning_field_is_never_the_answer(run_on_endpoint, server):
    status, body = build_completion_response("Rain", "length")
    server.reply = lambda _: (status, body)
    body["choices"][0]["message"]["reasoning_content"] = "Rain"
    assert "ran out of tokens" in run_on_endpoint().err
    body["choices"][0]["message"]["reasoning_content"] = "It is about rain."
    assert run_on_endpoint().lines == ["Rain"] * 6


def test_content_parts_are_joined_without_reasoning(run_on_endpoint, server):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]
    parts += [{"type": "text", "text": "Rain "}, {"type": "text", "text": "falls"}]
    server.reply = lambda _: build_completion_response(parts)
    assert run_on_endpoint().lines == ["Rain falls"] * 6


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'",
            "parameter max_tokens",
        ),
        ("'temperature' does not support 0 with this model", "parameter temperature"),
        ("Unrecognized request argument supplied: top_k", "parameter top_k"),
        ("max_tokens exceeds the context length of 128", "parameter max_tokens"),
        ("Invalid model: big", "rejects every prompt"),
    ],
)
@pytest.mark.parametrize("flag", ["", "--allow-empty"])
def test_rejected_parameter_stops_the_run(run_on_endpoint, server, message, cause, flag):
    server.reply = lambda _: (400, {"error": {"message": message}})
    result = run_on_endpoint(f"""{flag} --extra-body '{{"top_k": 1}}'""")
    assert result.status == 1 and not result.lines
    assert cause in result.err and "--allow-empty" not in result.err


@pytest.mark.parametrize("message", ["refused", "input and max_tokens exceed the context limit"])
def test_rejection_of_first_prompt_is_not_a_parameter_error(run_on_endpoint, server, message):
    server.reply = lambda call: (
        (400, message) if call.text == "story 0" else respond_in_uppercase(call)
    )
    assert run_on_endpoint("--concurrency 1 --allow-empty").lines == ["", *UPPERCASE_STORIES[1:]]


@pytest.mark.parametrize(
    ("context", "truncated_count", "fingerprint"),
    [
        (512, 512, None),
        (512, 511, None),
        (512, 258, None),
        (100, 100, None),
        (555, 555, "fp_ollama"),
    ],
)
def test_prompt_truncated_by_server_is_a_failure(
    run_on_endpoint, server, write_records, context, truncated_count, fingerprint
):
    def respond_like_ollama(call):
        count = len(call.prompt.split())
        usage = {"prompt_tokens": count if count <= context else truncated_count}
        status, body = build_completion_response("Rain")
        return status, body | {"usage": usage, "system_fingerprint": fingerprint}

    server.reply = respond_like_ollama
    file = write_records([("word " * (context - 12),), ("a " * 600,)])
    flags = "--shots 0 --instruction Go --concurrency 1"
    failed = run_on_endpoint(flags, file)
    assert failed.status == 1 and "line 2" in failed.err
    assert f"truncated the prompt to {truncated_count} tokens" in failed.err
    assert run_on_endpoint(f"{flags} --allow-empty", file).lines == ["Rain", ""]
    context = 1000
    assert run_on_endpoint(flags, file).lines == ["Rain", "Rain"]


def test_killed_run_repeats_no_completed_request(run_on_endpoint, server, write_records):
    server.reply = lambda call: run.kill() if len(server.calls) == 4 else respond_in_uppercase(call)
    program = "from trunsum.cli.main import main; main()"
    flags = f"few-shot big {write_records()} --lang bo --endpoint {server.url} --concurrency 1"
    run = subprocess.Popen([sys.executable, "-c", program, *flags.split()])
    assert run.wait(60) == -9
    server.reply = respond_in_uppercase
    assert run_on_endpoint().lines == UPPERCASE_STORIES
    assert sorted(call.text for call in server.calls) == ["story 3", "story 4", "story 5"]


def test_cache_key_covers_settings_that_affect_completion(run_on_endpoint, server):
    run_on_endpoint()
    assert (
        run_on_endpoint("--concurrency 2 --timeout 9").lines == UPPERCASE_STORIES
        and not server.calls
    )
    assert run_on_endpoint(model="small").lines and len(server.calls) == 6
    for flags in [
        "--max-new-tokens 9",
        "--instruction Go",
        f"--endpoint {server.url}/other",
        f"--endpoint {server.url}?deployment=b",
        """--extra-body '{"max_tokens": null, "seed": 3}'""",
    ]:
        assert run_on_endpoint(flags).lines and len(server.calls) == 6
    assert "max_tokens" not in server.calls[0].body and server.calls[0].body["seed"] == 3


def test_truncated_completion_is_reported_on_every_run(run_on_endpoint, server):
    server.reply = lambda _: build_completion_response("བོད\ufffd", "length")
    for result in (run_on_endpoint(), run_on_endpoint()):
        assert result.lines == ["བོད"] * 6 and "6 of 6 answers were truncated" in result.log


def test_foreign_or_newer_cache_file_is_not_modified(
    run_on_endpoint, server, write_records, tmp_path
):
    foreign_database, newer_cache = tmp_path / "foreign.db", tmp_path / "newer.db"
    run_on_endpoint(f"--cache {newer_cache}")
    for path, change in [
        (foreign_database, "CREATE TABLE t (x)"),
        (newer_cache, "PRAGMA user_version = 2"),
    ]:
        with closing(sqlite3.connect(path)) as database:
            database.execute(change)
    for path, cause in [
        (write_records(), "as the cache"),
        (foreign_database, "did not write"),
        (newer_cache, "upgrade"),
    ]:
        before = path.read_bytes()
        assert cause in run_on_endpoint(f"--cache {path}").err and not server.calls
        assert path.read_bytes() == before


def test_invalid_input_sends_no_request(run_on_endpoint, server, write_records, tmp_path):
    (tmp_path / "lines.txt").write_text("a story\n")
    assert "give --examples" in run_on_endpoint(file=tmp_path / "lines.txt").err
    assert "line 2" in run_on_endpoint(file=write_records([("a", "b"), ("c",)])).err
    assert "already exists" in run_on_endpoint(f"-o {tmp_path}/lines.txt").err and not server.calls
    assert run_on_endpoint("--shots 0", tmp_path / "lines.txt").lines == ["A STORY"]
