"""Tests a site's connection to the coordinator, because NVFlare retries for ever and does not say what is wrong."""

import base64
import http.client
import ssl
import urllib.parse
import urllib.request

from relayforest.runtime.network import NetworkError
from relayforest.runtime.parties.kits import AUTHORITY, CERTIFICATE, KEY, RENEW, Kit

MEMBERSHIP, ADMITTED = ("relayforest", "IsMember"), b"yes"  # a gRPC method of the coordinator, and its answer
_EXPIRED, _NOT_YET_VALID, _WRONG_HOST = 10, 9, (62, 64)  # OpenSSL's X509_V_ERR codes


class Unreachable(NetworkError):
    """Nobody answers at the coordinator's address. That may be temporary."""


def probe(kit: Kit, timeout: float = 10) -> None:
    """Shake hands over mutual TLS, and send nothing else."""
    context = ssl.create_default_context(cafile=kit.folder / AUTHORITY)
    context.load_cert_chain(kit.folder / CERTIFICATE, kit.folder / KEY)
    context.set_alpn_protocols(["h2"])
    connection = _connection(kit, context, timeout)
    other = f"The coordinator at {kit.card.address}"
    try:
        connection.connect()
        if not connection.sock.recv(1):  # under TLS 1.3 a refusal comes after the handshake; gRPC speaks first
            raise ConnectionError("it closed the connection; it may not accept this certificate")
    except ssl.SSLCertVerificationError as error:
        if error.verify_code == _EXPIRED:
            raise NetworkError(f"{other} has an expired certificate. {RENEW}") from None
        if error.verify_code == _NOT_YET_VALID:
            raise NetworkError(f"{other} has a certificate that is not valid yet. Check both clocks.") from None
        if error.verify_code in _WRONG_HOST:
            raise NetworkError(f"{other} has a certificate for another host name.") from None
        raise NetworkError(
            f"{other} has a certificate of another federation than {kit.folder}. "
            "Check that this is the right kit, and that no proxy inspects TLS on the way."
        ) from None
    except (OSError, http.client.HTTPException) as error:
        raise Unreachable(f"{other} does not answer ({getattr(error, 'strerror', None) or error}).") from None
    finally:
        connection.close()


def require_admitted(kit: Kit, timeout: float = 10) -> None:
    """Ask the coordinator whether the site is still a member. Only the site's certificate is sent."""
    import grpc

    credentials = grpc.ssl_channel_credentials(
        *((kit.folder / name).read_bytes() for name in (AUTHORITY, KEY, CERTIFICATE))
    )
    options = [("grpc.http_proxy", proxy)] if (proxy := proxy_for(kit)) else [("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(kit.card.address, credentials, options) as channel:
        try:
            answer = channel.unary_unary("/{}/{}".format(*MEMBERSHIP))(b"", timeout)
        except grpc.RpcError as error:
            raise Unreachable(
                f"The coordinator does not say whether it admits this site ({error.details()})."
            ) from None
    if answer != ADMITTED:
        raise not_admitted(kit)


def not_admitted(kit: Kit) -> NetworkError:
    return NetworkError(
        f"The coordinator does not admit site {kit.card.name}: it was removed from the federation, "
        "or the coordinator's kit is older than this one."
    )


def proxy_for(kit: Kit) -> str | None:
    """The proxy for the coordinator's host, by the variables https_proxy and no_proxy in upper or lower case."""
    return None if urllib.request.proxy_bypass(kit.card.host) else urllib.request.getproxies_environment().get("https")


def _connection(kit: Kit, context: ssl.SSLContext, timeout: float) -> http.client.HTTPSConnection:
    host, port = kit.card.host, kit.card.port
    if (address := proxy_for(kit)) is None:
        return http.client.HTTPSConnection(host, port, timeout=timeout, context=context)
    proxy = urllib.parse.urlsplit(address)
    if proxy.scheme != "http" or not proxy.hostname:
        raise NetworkError("The variable https_proxy must look like http://proxy.example.org:3128.")
    login = urllib.parse.unquote(f"{proxy.username}:{proxy.password}").encode()
    headers = {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"} if proxy.username else {}
    connection = http.client.HTTPSConnection(proxy.hostname, proxy.port or 443, timeout=timeout, context=context)
    connection.set_tunnel(host, port, headers)
    return connection
