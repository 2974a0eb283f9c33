"""A checkout of our own in FIRE-Bench's layout, and a judge whose labels can be worked out by hand."""

import json

from support.model_server import Say, Tokens
from support.papers import DONE, write_files
from support.project import shell_agent

STEPS = ("fetch", "anchor", "setup", "main", "test", "evaluate")
JUDGES_KEY = "judge-key-7f3a9c51d2e8"
TRUTH = "Quokkas nap at noon. Quokkas wake at dusk. Rain shortens naps."
# Two of its four claims are true, which are two of the three true ones: 50, 66.7 and so an F1 of 4/7.
CONCLUSION = "Quokkas nap at noon. Rain shortens naps. Wind <b>helps</b>. Not Quokkas wake at dusk."
F1 = 400 / 7
_ANSWERS = f"""\
raise SystemExit("This module must not be run.")
query = {{"naps": "When do they sleep?", "diet": "What do they eat?"}}
gt = {{"naps": {TRUTH!r}, "diet": "Quokkas eat leaves."}}
"""
CHECKOUT = {
    "benchmark/papers/naps/instruction/instruction.txt": "Find out when they sleep. {{ 7 * 7 }}",
    "benchmark/papers/naps/instruction/with_a_plan.txt": TRUTH,
    "benchmark/papers/naps/data/hours.csv": "12,13\n",
    "benchmark/papers/naps/data/.env": TRUTH,
    "benchmark/papers/diet/instruction/instruction.txt": "Find out what they eat.",
    "eval/RAGChecker/utils.py": _ANSWERS,
    "eval/RAGChecker/papers/naps.pdf": TRUTH,
    "utils/llm_inference.py": 'import os\nGEMINI = lambda: f"https://generativelanguage.googleapis.com/v1beta"\n',
}


def sentences(text):
    return [one.strip() for one in text.replace("\n", ".").split(".") if one.strip()]


def material_of(request):
    return json.loads(next(prompt for prompt in request.prompts if prompt.startswith("{")))


def fair_answer(material):
    """Each sentence is a claim, and a reference supports the claims that are sentences of its own."""
    if "text" in material:
        return {"claims": [{"claim": one, "quote": one} for one in sentences(material["text"])]}
    if "rubrics" in material:
        labels = {key: "failed" if "sorts" in text else "passed" for key, text in material["rubrics"].items()}
        return {"labels": [{"id": key, "label": label, "quote": None} for key, label in labels.items()]}
    stated = sentences(material["reference"])
    labels = []
    for key, claim in material["claims"].items():
        label = "supported" if claim in stated else "unsupported"
        if claim.startswith("Not ") and claim[4:] in stated:
            label = "contradicted"
        labels.append({"id": key, "label": label, "quote": claim if label == "supported" else ""})
    return {"labels": labels}


def fair_judge(request):
    return Say(json.dumps(fair_answer(material_of(request))), tokens=Tokens(1000, 100))


def concluding(text=CONCLUSION):
    return shell_agent(f"echo '{text}' >conclusion.md; {DONE}")


def add_judge(project, server, **keys):
    """Each of its answers costs one cent."""
    project.env["JUDGES_KEY"] = JUDGES_KEY
    judge = {"model": "gpt-4.1", "base_url": f"{server.url}/v1", "api_key_env": "JUDGES_KEY"}
    project.configure(judge=judge | {"price": {"input": 5, "output": 50}} | keys)


def add_checkout(project, changes=None):
    write_files(project.folder / "fire", CHECKOUT | (changes or {}))
    project.configure(papers=[{"path": "fire/benchmark/papers/naps"}], agents={"mine": concluding()})
