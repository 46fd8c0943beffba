import ssl
import subprocess


def self_signed(folder, names="IP:127.0.0.1"):
    """Write cert.pem and key.pem in `folder`. Gives the first, and a server's context for them."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", f"subjectAltName={names}", "-out", cert, "-keyout", key]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    return cert, tls
