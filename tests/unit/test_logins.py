"""Subscription logins: one owner of the refresh token, among parallel jobs and the user's own CLI."""

import asyncio
import errno
import fcntl
import json
import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from support.gateway import whole
from support.logins import ACCOUNT, FILES, behind_a_sites_proxy, jwt, vendor_of
from support.papers import write_files
from support.project import KEY

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway import logins
from sciworld_lib.gateway.protocols import protocol_at
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.gateway.upstream import Unsendable
from sciworld_lib.sandboxes.network import NETWORK

only_claude = pytest.mark.parametrize("vendor", ["claude-code"], indirect=True)
only_codex = pytest.mark.parametrize("vendor", ["codex"], indirect=True)


@pytest.fixture(params=list(FILES))
def vendor(request, tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "_RIVALS_SECONDS", 0)
    with vendor_of(request.param, tmp_path / "home") as vendor:
        yield vendor


def upstream(vendor, known=(), **settings):
    return upstream_of(Agent("a", vendor.cli, **settings), vendor.variables | dict(known), {})


def request_of(cli, headers=(), **body):
    path = "/v1/responses" if cli == "codex" else "/v1/messages"
    return protocol_at(path)(path, "", dict(headers), json.dumps(body).encode())


def signed(owner, cli="codex"):
    """Nothing is sent to the model."""
    return asyncio.run(owner.outgoing(request_of(cli)))


def token_of(owner):
    return signed(owner).headers["authorization"].removeprefix("Bearer ")


def failure_of(owner):
    with pytest.raises(Unsendable) as caught:
        signed(owner)
    return caught.value.ending


def token_of_a_job(cli, variables):
    return token_of(upstream_of(Agent("a", cli), variables, {}))


@only_claude
def test_claudes_request_goes_to_anthropic_with_the_beta_of_logins(vendor):
    vendor.log_in()
    sent = asyncio.run(upstream(vendor).outgoing(request_of(vendor.cli, {"anthropic-beta": "other"})))
    assert sent.url == "https://api.anthropic.com/v1/messages" and not vendor.requests
    assert sent.headers == {
        "authorization": f"Bearer {vendor.access}",
        "anthropic-beta": "other,oauth-2025-04-20",
    }


@only_codex
def test_codexs_request_goes_to_chatgpt_for_the_users_account(vendor):
    vendor.log_in()
    headers = {"user-agent": "codex_exec/1.2.3 (Debian)", "chatgpt-account-id": "another"}
    request = request_of("codex", headers, model="m", max_output_tokens=9)
    sent = asyncio.run(upstream(vendor).outgoing(request))
    assert sent.url == "https://chatgpt.com/backend-api/codex/responses" and not vendor.requests
    assert (sent.headers["chatgpt-account-id"], sent.headers["version"]) == (ACCOUNT, "1.2.3")
    assert json.loads(sent.content) == {"model": "m"}
    assert "agents.a.temperature" in upstream(vendor, temperature=0).problem()


@only_codex
def test_codexs_file_may_hold_a_key(vendor):
    write_files(vendor.home, {FILES["codex"]: {"OPENAI_API_KEY": KEY}})
    owner = upstream(vendor)
    assert (signed(owner).url, token_of(owner)) == ("https://api.openai.com/v1/responses", KEY)
    assert (owner.is_login, owner.secrets, owner.file) == (False, [KEY], vendor.file)


def test_a_key_or_a_server_of_its_own_keeps_an_agent_from_the_login(vendor):
    vendor.log_in()
    assert token_of(upstream(vendor, {"ANTHROPIC_API_KEY": "", "OPENAI_API_KEY": ""})) == vendor.access
    assert upstream(vendor, {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}).secrets == [KEY]
    assert vendor.access not in str(signed(upstream(vendor, base_url="http://127.0.0.1:9")))
    other = Agent("a", "pi", "claude-opus-4-6")
    assert "has no credentials" in upstream_of(other, vendor.variables, {}).problem()


def test_the_clis_own_variable_names_another_folder(vendor, tmp_path):
    vendor.log_in()
    folder = str(vendor.file.parent.rename(tmp_path / "elsewhere"))
    assert "has no credentials" in upstream(vendor).problem()
    assert token_of(upstream(vendor, {"CLAUDE_CONFIG_DIR": folder, "CODEX_HOME": folder})) == vendor.access


@pytest.mark.parametrize("content", ["{", "[]", "{}", '{"tokens": 1, "claudeAiOauth": {"accessToken": 1}}'])
def test_a_damaged_file_is_a_problem_with_a_mend(vendor, content):
    write_files(vendor.home, {FILES[vendor.cli]: content})
    problem = upstream(vendor).problem()
    assert str(vendor.file) in problem and problem.endswith("login`, or set a key.")


def test_the_refresh_token_is_sent_to_no_server_in_the_clear(vendor):
    vendor.log_in()
    known = {name: "http://tokens.invalid" for name in vendor.variables if name != "HOME"}
    assert "must be an https address" in upstream(vendor, known).problem()


def test_a_login_goes_to_no_address_that_is_none(vendor):
    vendor.log_in()
    known = {"ANTHROPIC_BASE_URL": "no address", "OPENAI_BASE_URL": "no address"}
    assert "_BASE_URL gives no address" in upstream(vendor, known).problem()


@only_codex
def test_a_refresh_goes_through_the_sites_proxy_and_trusts_its_authority(vendor, tmp_path, monkeypatch):
    vendor.log_in(seconds=-1)
    for name in NETWORK:
        monkeypatch.delenv(name, raising=False)
    with behind_a_sites_proxy(vendor, "tokens.invalid", tmp_path) as (proxy, certificate):
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        owner = upstream(vendor, {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": "https://tokens.invalid/token"})
        assert "CERTIFICATE_VERIFY_FAILED" in failure_of(owner).reason
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(certificate))
        assert token_of(owner) == vendor.issued[2]


def test_a_refresh_is_stored_through_a_link_with_all_else_kept(vendor, tmp_path):
    vendor.log_in(seconds=120)
    real = vendor.file.rename(tmp_path / "real.json")
    vendor.file.symlink_to(real)
    before, owner = json.loads(real.read_text()), upstream(vendor)
    assert token_of(owner) == token_of(owner) == token_of(upstream(vendor)) == vendor.issued[2]
    assert vendor.stored == (vendor.access, vendor.refresh) and set(vendor.issued) <= set(owner.secrets)
    assert vendor.file.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "real.json"]
    after, (asked,) = json.loads(real.read_text()), vendor.requests
    grant = {"grant_type": "refresh_token", "refresh_token": vendor.issued[1]}
    if vendor.cli == "codex":
        assert asked.body == grant | {"client_id": "app_EMoamEEZ73f0CkXaXp7hrann"}
        assert after["tokens"]["id_token"] == before["tokens"]["id_token"] and after["last_refresh"]
    else:
        assert asked.body == grant | {
            "client_id": "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
            "scope": "user:inference",
        }
        assert (after["mcpOAuth"], after["claudeAiOauth"]["subscriptionType"]) == ({"lab": {}}, "max")


@only_codex
def test_parallel_jobs_spend_the_refresh_token_once(vendor):
    """Codex has no lock for a refresh, so the harness's own is all that there is."""
    vendor.log_in(seconds=-1)
    vendor.before_answering = lambda: time.sleep(0.5)
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as jobs:
        tokens = list(jobs.map(token_of_a_job, [vendor.cli] * 4, [vendor.variables] * 4))
    assert tokens == [vendor.access] * 4 and len(vendor.requests) == 1
    assert vendor.stored == (vendor.access, vendor.refresh)


def test_a_refused_token_is_refreshed_unless_another_has_done_so(vendor):
    vendor.log_in()
    owner = upstream(vendor)
    refused = signed(owner)
    vendor.log_in()
    assert asyncio.run(owner.renew(refused)) and token_of(owner) == vendor.access and not vendor.requests
    for _ in range(3):
        asyncio.run(owner.renew(signed(owner)))
    assert token_of(owner) == vendor.access and len(vendor.requests) == 1


@only_claude
@pytest.mark.parametrize("name", [".claude/.oauth_refresh.lock", ".claude.lock"])
def test_claude_codes_own_refresh_is_waited_for(vendor, name):
    vendor.log_in(seconds=-1)
    (lock := vendor.home / name).mkdir()
    with ThreadPoolExecutor() as pool:
        token = pool.submit(token_of, upstream(vendor))
        time.sleep(0.3)
        vendor.log_in()
        lock.rmdir()
    assert token.result() == vendor.access and not vendor.requests


@only_claude
def test_the_lock_of_a_dead_claude_code_is_taken_over(vendor):
    vendor.log_in(seconds=-1)
    (lock := vendor.file.with_name(".oauth_refresh.lock")).mkdir()
    os.utime(lock, (time.time() - 90,) * 2)
    assert token_of(upstream(vendor)) == vendor.issued[2] and not lock.exists()


@only_codex
def test_codexs_own_writing_is_waited_for(vendor):
    vendor.log_in(seconds=-1)
    with ThreadPoolExecutor() as pool, vendor.file.with_name("auth.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        token = pool.submit(token_of, upstream(vendor))
        time.sleep(0.3)
        assert not vendor.requests
    assert token.result() == vendor.issued[2]


@only_codex
def test_a_cli_that_spends_the_token_first_is_no_failure(vendor):
    vendor.log_in(seconds=-1)
    vendor.refresh, vendor.before_answering = "spent", vendor.log_in
    assert token_of(upstream(vendor)) == vendor.access == vendor.stored[0]


def test_a_turn_that_ends_in_a_refresh_waits_until_it_is_stored(vendor):
    vendor.log_in(seconds=-1)
    is_spent, may_answer = threading.Event(), threading.Event()
    vendor.before_answering = lambda: (is_spent.set(), may_answer.wait(30))

    async def turn():
        task = asyncio.create_task(upstream(vendor).outgoing(request_of(vendor.cli)))
        # These sleeps would never end if the refresh blocked the loop.
        while not is_spent.is_set():
            await asyncio.sleep(0.01)
        for _ in range(2):
            task.cancel()
            await asyncio.sleep(0.05)
        was_done = task.done()
        may_answer.set()
        await asyncio.wait([task])
        return was_done, task.cancelled(), vendor.stored

    assert asyncio.run(turn()) == (False, True, (vendor.access, vendor.refresh))


@only_claude
def test_a_turn_that_ends_before_a_refresh_spends_nothing(vendor):
    vendor.log_in(seconds=-1)
    (lock := vendor.file.with_name(".oauth_refresh.lock")).mkdir()

    async def turn():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(upstream(vendor).outgoing(request_of(vendor.cli)), 0.2)
        lock.rmdir()

    asyncio.run(turn())
    assert not vendor.requests


@only_codex
@pytest.mark.parametrize("call, number", [((os, "fsync"), errno.EDQUOT), ((Path, "replace"), errno.EBUSY)])
def test_no_token_is_spent_where_the_new_one_could_not_be_stored(vendor, monkeypatch, call, number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(*call, fail)
    vendor.log_in(seconds=120)
    assert token_of(upstream(vendor)) == vendor.access
    vendor.log_in(seconds=-1)
    failure = failure_of(upstream(vendor))
    assert failure.kind == "auth" and os.strerror(number) in failure.reason
    assert not vendor.requests and not list(vendor.file.parent.glob("*.new-*"))


@only_claude
@pytest.mark.parametrize(
    "status, kind", [(400, "auth"), (401, "auth"), (429, "rate_limit"), (503, "outage"), (200, "outage")]
)
def test_a_failed_refresh_has_a_kind_and_harms_nothing(vendor, status, kind):
    vendor.log_in(seconds=120)
    vendor.failure = whole({"error": {"message": f"No such token as {vendor.refresh}"}}, status)
    owner = upstream(vendor)
    assert token_of(owner) == token_of(owner) == vendor.access and len(vendor.requests) == 1
    asyncio.run(owner.renew(signed(owner)))
    failure = failure_of(owner)
    assert failure.kind == kind and vendor.refresh not in failure.reason
    assert ("claude auth login" in failure.reason) == (kind == "auth")
    assert vendor.stored == (vendor.access, vendor.refresh)
    assert [path.name for path in vendor.file.parent.iterdir()] == [vendor.file.name]


@only_codex
def test_a_login_that_has_expired_for_good_is_a_problem(vendor):
    write_files(vendor.home, {FILES["codex"]: {"tokens": {"access_token": jwt(exp=1)}}})
    assert "has expired. Run `codex login`" in upstream(vendor).problem()
