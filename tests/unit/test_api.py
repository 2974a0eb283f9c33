"""The signatures and exceptions of `import sciworld`."""

import inspect

import pytest

import sciworld

SIGNATURES = {
    "init": "data_dir, backend='venv', session=None, compute=None, build=False, org=None",
    "list_environments": "org=None, refresh=False, min_milestone='', search=''",
    "select": "id, path=None, overwrite=False, refresh=False, org=None",
    "info": "id, full=False",
    "research": "id, agent, mode, model=None, tag=None, path=None, env=None, loop=False, max_loops=10, "
    "setup_only=False, no_launch=False, overwrite=False, refresh=False, org=None, system_prompt=None, "
    "mode_prompt=None, continue_prompt=None, test_prompt=None, compute=None",
    "evaluate": "id=None, run=None, path=None, mode=None, org=None",
    "status": "id=None, data_dir=None",
    "sweep": "configfile=None, overrides=None, directory='.', profile=None, arguments=(), dry_run=False",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_public_signatures(name):
    parameters = inspect.signature(getattr(sciworld, name)).parameters.values()
    plain = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    assert str(plain) == f"(*, {SIGNATURES[name]})"


def test_the_apis_exceptions(tmp_path, monkeypatch):
    monkeypatch.setenv("SCIWORLD_HOME", str(tmp_path))
    assert sciworld.init(data_dir=tmp_path / "D")["container"] == "venv"
    assert sciworld.config(passthrough_env=("HF_TOKEN",))["passthrough_env"] == ["HF_TOKEN"]
    with pytest.raises(KeyError, match="Did you mean session"):
        sciworld.config(sesion="tmux")
    with pytest.raises(TypeError):
        sciworld.evaluate()
    with pytest.raises(ValueError, match="improve or innovate"):
        sciworld.research(id="2502.13759", agent="codex", mode="other")
    with pytest.raises(RuntimeError, match="sw select"):
        sciworld.info(id="2502.13759")
