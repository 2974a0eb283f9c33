"""Agents for a search, and what it has done."""

from support.project import shell_agent

PLAN = """python - <<'END'
import json, os, random
draws = random.Random(os.environ["SCIWORLD_MOVE"])
plans = [{"plan": f"Add {draws.randint(-3, 5)}", "prior": draws.random()} for _ in range(3)]
json.dump({"plans": plans}, open(".search/plans.json", "w"))
END"""
# It adds to what it finds, so a step that was done twice would show.
ADD = """step=$(cut -c5- .search/plan.md 2>/dev/null || echo $((SCIWORLD_MOVE * 7 % 9 - 3)))
echo $(($(cat method/mine.txt 2>/dev/null || echo 10) + step)) >next && mv next method/mine.txt
[ $((SCIWORLD_MOVE % 5)) != 4 ] || echo broken >method/mine.txt"""
ADDER = shell_agent(f'if [ "$SCIWORLD_ROLE" = reflector ]; then\n{PLAN}\nelse\n{ADD}\nfi')


def by_move(*commands):
    cases = "".join(f"{number}) {command};;\n" for number, command in enumerate(commands, 1))
    return shell_agent(f"case $SCIWORLD_MOVE in\n{cases}esac")


def searching(project, agent, strategy, turns, **values):
    return project.configure(
        agents={"a": agent | {"strategy": strategy}}, budget={"run": {"turns": turns}}, **values
    )


def moves(project, run=None):
    return list(project.state(run).moves.values())
