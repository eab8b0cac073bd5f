import pytest

from antiphon_gateway.engines.local import free_address
from tests.support.parrot import PARROT
from tests.support.servers import antiphon, running


@pytest.fixture(scope="session")
def link_keys(tmp_path_factory):
    antiphon("keys", folder := tmp_path_factory.mktemp("keys"), check=True)
    return folder


@pytest.fixture(scope="session")
def tcp_engine(link_keys):
    """The address of a parrot that holds four calls."""
    address, keys = free_address("127.0.0.1"), f"--link-keys={link_keys}/engine.keys"
    with running("engine", f"--bind={address}", keys, "--engine-sessions=4", env=PARROT):
        yield address


@pytest.fixture(scope="session")
def gateway(tcp_engine, link_keys):
    """Starts one more gateway for that engine."""
    link = [f"--engine={tcp_engine}", f"--link-keys={link_keys}/gateway.keys"]
    return lambda *flags, **how: running("gateway", "--port=0", *link, *flags, **how)
