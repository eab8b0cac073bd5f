import ssl
import subprocess

import httpx
import pytest

from antiphon_gateway.server import lan
from tests.support.servers import antiphon, assert_one_sentence


def client_certificate(file):
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        f"/CN={file.stem}",
    ]
    file.write_bytes(subprocess.check_output([*command, "-keyout", "-"], stderr=subprocess.DEVNULL))
    return file


@pytest.mark.parametrize(
    ("flags", "admitted"),
    [([], [True, False, False]), (["--ssl-cert-reqs=1"], [True, False, True])],
)
def test_a_client_is_admitted_by_its_certificate(gateway, tmp_path, flags, admitted):
    known, other = (client_certificate(tmp_path / f"{name}.pem") for name in ("known", "other"))

    def is_admitted(own):
        context = ssl.create_default_context(cafile=file)
        if own:
            context.load_cert_chain(own)
        url = server.url.replace("wss", "https").replace("/v1/realtime", "/health")
        try:
            return httpx.get(url, verify=context, trust_env=False, timeout=30).is_success
        except httpx.TransportError:
            return False

    with (
        lan.certificate("127.0.0.1") as file,
        gateway(f"--ssl-certfile={file}", f"--ssl-ca-certs={known}", *flags) as server,
    ):
        assert list(map(is_admitted, [known, other, None])) == admitted


def test_a_config_that_asks_for_certificates_without_tls_is_refused(tmp_path):
    (config := tmp_path / "a.toml").write_text("ssl_cert_reqs = 2")
    result = antiphon("gateway", "--port=0", f"--engine=ipc://{tmp_path}/e", f"--config={config}")
    assert_one_sentence(result, "--ssl-certfile and --ssl-ca-certs")
