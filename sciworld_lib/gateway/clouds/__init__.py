"""The models of Bedrock, Vertex and Azure. Only the envelope of a request changes for them."""

from collections.abc import Mapping

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.clouds.azure import Azure
from sciworld_lib.gateway.clouds.base import Cloud, is_on
from sciworld_lib.gateway.clouds.bedrock import Bedrock
from sciworld_lib.gateway.clouds.vertex import PLATFORM_SWITCH, GooglePlatform, Vertex
from sciworld_lib.gateway.providers import PROVIDERS, SWITCHES
from sciworld_lib.gateway.upstream import Upstream

_CLOUDS: dict[str, type[Cloud]] = {"bedrock": Bedrock, "vertex": Vertex, "azure": Azure}


def cloud_of(agent: Agent, known: Mapping[str, str], passed_through: Mapping[str, str]) -> Upstream | None:
    """Returns the cloud that serves the agent, if any.

    An agent asks for one by its model's name, or by a switch among the variables that it would get.
    """
    if agent.base_url:
        return None
    served = agent.served
    given = {**passed_through, **agent.env}
    switches = {
        name: switch.cloud
        for name, switch in SWITCHES.items()
        if switch.api == served.api and name in agent.abilities.cloud_switches and is_on(given.get(name))
    }
    if not switches and served.model == agent.model and PROVIDERS[served.api].address in known:
        # A lab's own proxy may know its models by a cloud's names.
        return None
    cloud = served.cloud or next(iter(switches.values()), None)
    if not cloud:
        return None
    own_switches = {name for name in switches if switches[name] == cloud}
    # A model that is named as Vertex names it is on Vertex.
    is_on_the_platform = PLATFORM_SWITCH in own_switches and not served.cloud
    kind = GooglePlatform if is_on_the_platform else _CLOUDS[cloud]
    return kind(agent, known, passed_through, own_switches)
