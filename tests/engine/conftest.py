import pytest
from runs.kit import PRICED_MODEL, write_quiz


@pytest.fixture
def quiz(project):
    """The project, with 240 questions in ``quiz/`` and the model ``priced``."""
    write_quiz(project, challenges=60)
    project.write("agents/priced.yaml", PRICED_MODEL.replace("retries: 0", "retries: 5"))
    return project
