"""GitHub's partial answers, which must never pass for whole ones."""

import json
from functools import partial

import pytest
from support.github_server import Handler, age_cache
from support.web import web_server

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.paper import Query
from sciworld_lib.errors import PaperError, UserError
from sciworld_lib.sandboxes.network import CERTIFICATES
from sciworld_lib.tasks import github as client
from sciworld_lib.tasks.catalogue import Catalogue, resolve

PAPER = "2502.13759"


@pytest.fixture
def catalogue(project, github, monkeypatch):
    for name in ("HOME", "SCIWORLD_GITHUB_API"):
        monkeypatch.setenv(name, project.env[name])
    monkeypatch.delenv("SCIWORLD_HOME", raising=False)
    monkeypatch.setenv("SCIWORLD_GITHUB_TOKEN", github.token)
    monkeypatch.setattr(client.time, "sleep", lambda _: None)
    return Catalogue(github.org, project.folder)


def alter(github, change):
    """`change` gets the number of the request, its path and the answer, and returns the answer to give."""
    answer = github.answer
    github.answer = lambda path, *rest: change(len(github.requests), path, answer(path, *rest))


@pytest.mark.parametrize("times", [1, 99])
@pytest.mark.parametrize("items", [0, 1])
def test_an_incomplete_search_is_asked_again_and_then_the_whole_list(github, catalogue, times, items):
    github.add(f"{PAPER}-draft", topics=())
    github.add(f"{PAPER}-final")

    def cut_short(number, path, answer):
        if number > times or not path.startswith("/search"):
            return answer
        return (
            200,
            {},
            {"total_count": items, "incomplete_results": True, "items": answer[2]["items"][:items]},
        )

    alter(github, cut_short)
    assert catalogue.find(PAPER)["repo_name"] == f"{PAPER}-final"
    assert github.requests[-1][0].startswith("/search" if times == 1 else "/orgs")


def test_a_search_with_more_matches_than_a_page_is_not_believed(github, catalogue):
    github.add(PAPER)
    crowded = (200, {}, {"total_count": 101, "items": []})
    alter(github, lambda number, path, answer: crowded if number == 1 else answer)
    assert catalogue.find(PAPER)["repo_name"] == PAPER


def test_a_paper_is_not_called_missing_while_github_cannot_tell(github, catalogue):
    incomplete = (200, {}, {"total_count": 0, "incomplete_results": True, "items": []})
    alter(github, lambda number, path, answer: incomplete if "search" in path else (503, {}, {}))
    with pytest.raises(PaperError, match="answered 503") as failure:
        catalogue.find(PAPER)
    assert failure.value.retry


@pytest.mark.parametrize(
    "failure", [(429, {}), (403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1}), (502, {})]
)
def test_a_search_that_is_turned_away_is_asked_again(github, catalogue, failure):
    github.add(PAPER)
    github.failures = [failure]
    assert catalogue.find(PAPER)["repo_name"] == PAPER


def test_a_list_that_grows_while_it_is_read_loses_nothing_and_repeats_nothing(github, catalogue):
    for number in range(1, 201):
        github.add(f"2501.{number:05}")

    def grow(number, path, answer):
        if number == 1:
            github.add("2501.00000")
        return answer

    alter(github, grow)
    assert [entry["arxiv_id"] for entry in catalogue.entries()] == [f"2501.{n:05}" for n in range(1, 201)]


def test_a_token_that_is_revoked_between_two_pages_costs_no_public_paper(github, catalogue):
    for number in range(160):
        github.add(f"2501.{number:05}", private=number < 10)

    def revoke(number, path, answer):
        github.token = None
        return answer

    alter(github, revoke)
    assert len(catalogue.entries()) == 150


@pytest.mark.parametrize("page", [(500, {}, {}), (200, {}, {"message": "Please sign in"})])
def test_a_list_with_a_bad_page_is_not_cached(project, github, catalogue, page):
    for number in range(150):
        github.add(f"2501.{number:05}")
    alter(github, lambda number, path, answer: page if number > 1 else answer)
    with pytest.raises(PaperError):
        catalogue.entries()
    assert not list(project.home.rglob("*_repos.json"))


def test_a_query_is_resolved_once_and_a_higher_limit_adds_to_it(project, github, catalogue):
    coefficients = json.loads((project.folder / "toy/normalization/coeffs_improve_test.json").read_text())

    def publish(paper, description, file=coefficients):
        github.add(paper, description=description)
        github.coefficients[paper, "coeffs_improve_test.json"] = file

    publish("2501.00001", "MAJORITY: Graphs")
    publish("2501.00002", "FULL: Graphs", {"excluded": True, "cells": []})
    publish("2501.00003", "FULL: Proteins")
    publish("2501.00004", "CORE_CLAIM: Graphs")
    publish("2501.00005", "MAJORITY: More graphs")
    sweep = load_sweep(project.config | {"agents": {"a": {"cli": "paper"}}}, project.folder)
    query = partial(Query, search="graph", min_milestone="majority", has_fni=True)
    assert resolve(sweep, query(limit=1)) == ["2501.00001"]
    publish("2501.00000", "FULL: Better graphs")
    age_cache(project, 10**6)
    github.requests.clear()
    assert resolve(sweep, query(limit=1)) == ["2501.00001"] and github.requests == []
    assert resolve(sweep, query(limit=2)) == ["2501.00001", "2501.00000"]


def test_a_query_is_not_pinned_to_an_old_catalogue(project, github, catalogue):
    github.add(PAPER)
    catalogue.entries()
    age_cache(project, 10**7)
    github.failures = [(503, {})] * 4
    sweep = load_sweep(project.config | {"agents": {"a": {"cli": "paper"}}}, project.folder)
    with pytest.raises(UserError, match="answered 503"):
        resolve(sweep, Query())
    assert not project.data.queries.exists()


def test_a_login_page_does_not_pass_for_a_paper_without_coefficients(project, catalogue, monkeypatch):
    path = f"/repos/Org/{PAPER}/contents/normalization/coeffs_improve_test.json?ref=normalization"
    with web_server({path: "<html>Please sign in</html>"}) as portal:
        monkeypatch.setenv("SCIWORLD_GITHUB_API", portal.url)
        with pytest.raises(PaperError, match="login page"):
            Catalogue("Org", project.folder).coefficients(PAPER, "improve", "test")


def test_an_answer_that_breaks_off_is_asked_for_again(github, catalogue, monkeypatch):
    github.add(PAPER)
    send_header = Handler.send_header

    def promise_more(handler, name, value):
        is_first = name == "content-length" and len(github.requests) == 1
        send_header(handler, name, "99999" if is_first else value)

    monkeypatch.setattr(Handler, "send_header", promise_more)
    assert catalogue.find(PAPER)["repo_name"] == PAPER and len(github.requests) == 2


def test_an_empty_certificate_variable_does_not_turn_the_check_off(github, catalogue, monkeypatch):
    for name in CERTIFICATES:
        monkeypatch.setenv(name, "")
    checks = []
    session = catalogue.github._session
    send = session.send
    monkeypatch.setattr(session, "send", lambda *a, **k: checks.append(k["verify"]) or send(*a, **k))
    catalogue.entries()
    assert checks and all(checks)
