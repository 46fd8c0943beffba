import signal
import subprocess

from tests.support.certificates import self_signed
from tests.support.cluster import cluster, free_port


def test_the_node_command_joins_over_tls_and_a_client_needs_no_docker(tmp_path):
    (cert, _), key, port = self_signed(tmp_path), tmp_path / "key.pem", free_port()
    tls = f"--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-auth-clients no"
    with cluster(tmp_path, *tls.split()) as fleet:
        url = f"rediss://:{fleet.redis.password}@127.0.0.1:{port}/0?ssl_ca_certs={cert}"
        joined = {"CELLBLOCK_REDIS_URL": url, "CELLBLOCK_WARM": "0"}
        with subprocess.Popen(fleet.command("node"), env=fleet.env | joined) as node:
            try:
                client = joined | {"DOCKER_HOST": f"unix://{tmp_path}/no-docker"}
                ran = fleet.cli("run", "--script", "-", input="print(6 * 7)", env=client)
            finally:
                node.send_signal(signal.SIGTERM)
        assert (ran.returncode, ran.stdout, node.returncode) == (0, "42\n", 0), ran.stderr
        wrong = fleet.cli("node", env={"CELLBLOCK_REDIS_URL": url.replace("@", "x@")})
        assert (wrong.returncode, "password" in wrong.stderr) == (2, True)
        assert fleet.redis.password not in wrong.stderr
