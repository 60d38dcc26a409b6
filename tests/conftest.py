import pytest
from hypothesis import settings

from support import repositories, running, servers
from torchsmith import download

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def github(tmp_path_factory):
    return repositories.make_github(tmp_path_factory.mktemp("github"))


@pytest.fixture
def folder(tmp_path, monkeypatch, github):
    """The working folder of a user who has no git identity. Its name holds a space."""
    path = tmp_path / "my checkout"
    path.mkdir()
    monkeypatch.chdir(path)
    monkeypatch.setenv("TORCHSMITH_HOME", str(tmp_path / "home"))
    for name, value in repositories.git_settings(tmp_path / "gitconfig", github).items():
        monkeypatch.setenv(name, value)
    return path


@pytest.fixture
def torchsmith(folder):
    return running.in_process


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    with servers.serve(tmp_path / "served") as started:
        yield started


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(download, "RETRY_WAITS", (0, 0, 0))
