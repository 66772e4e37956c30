"""An S3 server on loopback that records requests, and imitates an IAM policy, lost responses and TLS."""

import ipaddress
import socket
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

VIRTUAL_HOST = "s3.localhost"


def build_error(status_code, code):
    return Response(f"<Error><Code>{code}</Code></Error>", status_code, {"x-amz-bucket-region": "us-east-1"})


class S3Proxy:
    """A WSGI application in front of moto's S3 and STS."""

    def __init__(self):
        self._applications = {service: create_backend_app(service) for service in ("s3", "sts")}
        self.reset()

    def reset(self):
        self.requests = []
        self.intercept_request = lambda request: None
        """Returns a Response to send instead of moto's, or None."""
        self.should_drop_response = lambda request: False

    def __call__(self, environ, start_response):
        request = Request(dict(environ))
        self.requests.append(request)
        bucket, separator, _ = request.host.partition(f".{VIRTUAL_HOST}")
        if separator:
            path = f"/{bucket}{environ['PATH_INFO']}"
            raw_uri = f"{path}?{environ['QUERY_STRING']}"
            environ |= {"HTTP_HOST": "127.0.0.1", "PATH_INFO": path, "RAW_URI": raw_uri, "REQUEST_URI": raw_uri}
        if response := self.intercept_request(request):
            request.get_data()
            return response(environ, start_response)
        service = "sts" if "/sts/" in request.headers.get("Authorization", "") else "s3"
        body = self._applications[service](environ, start_response)
        if self.should_drop_response(request):
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return body

    def restrict_to_prefixes(self, *prefixes):
        """Apply a policy for `prefixes`, under which a missing key gets 403, as without s3:ListBucket."""

        def check_policy(request):
            key = request.path.lstrip("/").partition("/")[2]
            is_allowed = (key or request.args.get("prefix", "")).startswith(prefixes)
            if is_allowed and key and request.method in ("GET", "HEAD"):
                is_allowed = (
                    self._applications["s3"].test_client().head(request.path, headers=headers).status_code != 404
                )
            return None if is_allowed else build_error(403, "AccessDenied")

        headers = {"Authorization": "testing"}
        self.intercept_request = check_policy

    @contextmanager
    def serve(self, tls_directory=None):
        """Yield the endpoint URL. With `tls_directory`, use HTTPS and write the certificate there as ca.pem."""
        ssl_context = create_ssl_context(tls_directory) if tls_directory else None
        server = make_server("127.0.0.1", 0, self, threaded=True, ssl_context=ssl_context)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.port}"
        finally:
            server.shutdown()


def create_ssl_context(directory):
    """Return a server context with a self-signed certificate for 127.0.0.1."""
    private_key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=absa-test")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, private_key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(addresses, critical=False).sign(private_key, hashes.SHA256())
    encoding = serialization.Encoding.PEM
    (directory / "ca.pem").write_bytes(certificate.public_bytes(encoding))
    key_bytes = private_key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (directory / "key.pem").write_bytes(key_bytes)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "ca.pem", directory / "key.pem")
    return context
