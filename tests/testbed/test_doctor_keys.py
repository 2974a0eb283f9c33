"""sw doctor --keys against a real llama.cpp server."""

from support.doctor import FILE
from support.llama import MODEL, started
from support.project import KEY


def test_a_real_server_tells_its_window_and_refuses_a_wrong_key(project):
    project.env |= {"LAB_KEY": KEY, "OLD_KEY": KEY[::-1]}
    with started(project.folder / "llama.log", 2048) as url:
        agent = {"cli": "pi", "model": MODEL, "base_url": url, "api_key_env": "LAB_KEY"}
        project.configure(agents={"a": agent, "b": agent | {"api_key_env": "OLD_KEY"}})
        findings = project.sw_json("doctor", "--keys", *FILE, status=1)
    good, window, bad = (one["message"] for one in findings if one["check"] in ("key", "window"))
    assert good.startswith(f"a reaches {MODEL} with LAB_KEY") and bad.startswith("b got auth: 401")
    assert window.startswith("The server of a holds 2,048 tokens, and pi's first prompt")
