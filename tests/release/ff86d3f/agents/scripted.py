"""A Python agent that needs no model: ``pytest --agent=scripted --dsbench-data=starter``.

It shows the calls for each suite. Its answers are guesses, so expect a score near zero.
"""

import re

from pytest_dsbench import Episode


def agent(episode: Episode) -> str | None:
    if episode.task.suite == "analysis":
        return "A"
    if episode.task.suite == "modeling":
        header = re.findall(r"^Header: (.+)", episode.prompt, re.MULTILINE)[-1]
        ids = episode.call("bash", command="tail -n +2 input/test.csv | cut -d, -f1").split()
        rows = [header, *(row_id + ",0" * header.count(",") for row_id in ids)]
        episode.call("create", path="guess.csv", content="\n".join(rows))
        episode.call("answer", path_to_submission="guess.csv")
        return None
    code = "result = df" if "df = " in episode.prompt else "result = None"
    episode.call("submit", code=code)
    return None
