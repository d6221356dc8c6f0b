"""Who may use ``dsbench serve`` and ``dsbench view``, tried with a real second user."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
from serving import serve

from pytest_dsbench.util.peers import ask_kernel, ask_lsof, own_user_check

OTHER = 54321
TOKEN = "a-token-for-this-test"
CHECKS = [ask_kernel, ask_lsof] if shutil.which("lsof") else [ask_kernel]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")


def get(url, *headers, user=None):
    """The whole reply to a request by a process of that user's."""
    host, port, path = re.fullmatch(r"http://(.+):(\d+)(/.*)", url).groups()
    request = "\r\n".join([f"GET {path} HTTP/1.1", "Host: localhost", "Connection: close", *headers, "", ""])
    command = ["bash", "-c", f"exec 3<>/dev/tcp/{host}/{port}; cat >&3; cat <&3"]
    done = subprocess.run(command, input=request.encode(), user=user, cwd="/", capture_output=True, timeout=120)
    return done.stdout.decode()


def status(reply):
    return int(reply.split()[1])


@contextmanager
def acting_as(user):
    before = os.geteuid()
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(before)


@contextmanager
def connection(user=None):
    """A client's socket, and the two addresses as its server sees them."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        with acting_as(os.geteuid() if user is None else user):
            client = socket.create_connection(server.getsockname())
        accepted, address = server.accept()
        with client, accepted:
            yield client, (address, accepted.getsockname())


@as_root
def test_serve_answers_its_own_user_alone():
    with serve("analysis") as server, socket.create_connection(("127.0.0.1", server.url.rpartition(":")[2])) as own:
        url = f"{server.url}/list_environments"
        assert status(get(url)) == 200
        assert status(get(f"{server.url}/health", user=OTHER)) == 200
        forwarded = f"X-Forwarded-For: 127.0.0.1:{own.getsockname()[1]}"
        for reply in (get(url, user=OTHER), get(url, forwarded, user=OTHER), get(f"{server.url}/score", user=OTHER)):
            assert status(reply) == 403
            assert "DSBENCH_TOKEN" in reply


@as_root
def test_a_token_opens_serve_to_another_user():
    with serve("analysis", env={"DSBENCH_TOKEN": TOKEN}) as server:
        url = f"{server.url}/list_environments"
        assert [status(get(url, *key, user=OTHER)) for key in ([], [f"X-API-Key: {TOKEN}"])] == [401, 200]


@as_root
@pytest.mark.parametrize(("options", "expected"), [([], 403), (["--all-users"], 200)])
def test_view_answers_another_user_only_if_asked_to(project, options, expected):
    with project.start("pytest_dsbench.cli", "view", "--port=0", *options) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            for page in (url, f"{url}data/index"):
                assert (status(get(page)), status(get(page, user=OTHER))) == (200, expected)
        finally:
            process.kill()


@pytest.mark.parametrize("check", CHECKS)
def test_a_client_is_known_until_it_closes_its_socket(check):
    with connection() as (client, addresses):
        assert check(*addresses)
        client.close()
        assert not check(*addresses)


@pytest.mark.parametrize("check", CHECKS)
def test_a_listener_on_the_port_of_a_lost_client_does_not_vouch_for_it(check):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_server(("127.0.0.1", 0)) as server:
        assert not check(listener.getsockname(), server.getsockname())


def test_a_client_that_has_finished_sending_is_still_known():
    with connection() as (client, addresses):
        client.shutdown(socket.SHUT_WR)
        assert own_user_check()(*addresses)


@as_root
def test_an_ordinary_user_admits_itself_and_root():
    admitted = {}
    for user in (0, OTHER, OTHER + 1):
        with connection(user) as (_, addresses), acting_as(OTHER):
            admitted[user] = ask_kernel(*addresses)
    assert admitted == {0: True, OTHER: True, OTHER + 1: False}
