"""Who a party is: it signs with its kit's key, and checks the others against the federation's authority."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa, x25519
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from relayforest.errors import Refusal, listed
from relayforest.runtime.parties import PartyError, kits
from relayforest.runtime.parties.kits import AUTHORITY, CERTIFICATE, COORDINATOR, KEY, SERVER, Kit

_PURPOSE = b"relayforest signature\0"  # the same key signs TLS handshakes, which never begin so
_MASK_KEY = "urn:relayforest:mask-key:"
_SIGNATURE = msgspec.msgpack.Decoder(tuple[bytes, bytes])  # the signer's certificate, and the signature itself
_PADDING = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)


@dataclass(frozen=True)
class Identity:
    key: rsa.RSAPrivateKey
    certificate: x509.Certificate
    authority: x509.Certificate
    servers: tuple[str, ...] = ()  # the names on the certificates of an existing NVFlare's servers

    @classmethod
    def of_kit(cls, folder: Path) -> "Identity":
        key = kits.read_key(folder / KEY)
        return cls(key, kits.read_certificate(folder / CERTIFICATE), kits.read_certificate(folder / AUTHORITY))

    def sign(self, message: bytes) -> bytes:
        """The signature carries the certificate, and differs from call to call."""
        signed = self.key.sign(_PURPOSE + message, _PADDING, hashes.SHA256())
        return msgspec.msgpack.encode((encoded(self.certificate), signed))

    def signer(self, name: str, message: bytes, signature: bytes) -> x509.Certificate:
        """The certificate, whatever its dates, of this party. Raises ValueError unless that signed the message."""
        try:
            encoded_certificate, signed = _SIGNATURE.decode(signature)
            certificate = self._issued_to(name, encoded_certificate)
            rsa_key(certificate).verify(signed, _PURPOSE + message, _PADDING, hashes.SHA256())
        except (msgspec.DecodeError, InvalidSignature):
            raise ValueError(f"the signature is not that of {name}") from None
        return certificate

    def signing_site(self, name: str, message: bytes, signature: bytes) -> bytes:
        """The public key of the site of this name. Raises ValueError unless that site signed the message."""
        return _public_bytes(self._require_site(name, self.signer(name, message, signature)))

    def kit_keys(self, certificates: Mapping[str, bytes]) -> tuple[bytes, dict[str, bytes]]:
        """This kit's private mask key, and the public one of each site. Raises ValueError for a bad certificate."""
        vouched = {name: self._require_site(name, self._issued_to(name, one)) for name, one in certificates.items()}
        public = {name: stated_mask_key(certificate) or b"" for name, certificate in vouched.items()}
        if not all(public.values()):
            raise ValueError("a certificate states no mask key")
        if len(set(map(_public_bytes, vouched.values()))) < len(vouched):
            raise ValueError("two of the certificates are for the same key")
        return private_mask_key(self.key), public

    def _issued_to(self, name: str, encoded_certificate: bytes) -> x509.Certificate:
        try:
            certificate = x509.load_der_x509_certificate(encoded_certificate)
            certificate.verify_directly_issued_by(self.authority)
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
            raise ValueError(f"the certificate of {name} is not from this federation") from None
        if kits.name_on(certificate) != (SERVER if name == COORDINATOR else name):
            raise ValueError(f"the certificate is not that of {name}")
        return certificate

    def _require_site(self, name: str, certificate: x509.Certificate) -> x509.Certificate:
        """Any other party that posed as a site could remove a real site's masks, and omit its share of the noise."""
        # NVFlare writes a role there for its administrators, and in some kits for every party.
        roles = {role.value for role in certificate.subject.get_attributes_for_oid(x509.NameOID.UNSTRUCTURED_NAME)}
        is_authority = certificate.public_key() == self.authority.public_key()
        if kits.name_on(certificate) in (SERVER, *self.servers) or roles - {"client"} or is_authority:
            raise ValueError(f"the certificate of {name} is not a site's")
        if reason := kits.why_invalid(certificate, f"of site {name}"):
            raise Refusal(f"{reason} Then copy the new kits to that site and to the coordinator, and run again.")
        return certificate


def with_renewed_certificate(kit: Kit, site: str, signature: bytes) -> bytes:
    """At the coordinator: a site's signature from an earlier trip, with the certificate that its key has now."""
    with suppress(PartyError, ValueError):  # if it cannot be renewed, the other sites will report why
        carried, signed = _SIGNATURE.decode(signature)
        old, new = x509.load_der_x509_certificate(carried), kit.certificate_of(site)
        if new.public_key() == old.public_key() and new.not_valid_after_utc > old.not_valid_after_utc:
            return msgspec.msgpack.encode((encoded(new), signed))
    return signature


def mask_certificates(kit: Kit, sites: Iterable[str]) -> dict[str, bytes]:
    """At the coordinator: the certificates from which the sites take each other's mask keys."""
    certificates = {site: kit.certificate_of(site) for site in sites}
    if older := [site for site in certificates if stated_mask_key(certificates[site]) is None]:
        raise PartyError(
            f"So few exchanges need mask keys from the kits, and these sites' are too old for that: {listed(older)}. "
            "Where the folder 'authority' is, run 'relayforest federation renew KITS', and copy the coordinator's kit "
            "here again. That mends each kit whose private.key is still in KITS. Any other site joins anew, under "
            "another name, with 'relayforest federation request'."
        )
    return {site: encoded(certificate) for site, certificate in certificates.items()}


def have_mask_keys(kit: Kit, sites: Iterable[str]) -> bool:
    try:
        return bool(mask_certificates(kit, sites))
    except PartyError:
        return False


def encoded(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.DER)


def _public_bytes(certificate: x509.Certificate) -> bytes:
    return rsa_key(certificate).public_bytes(serialization.Encoding.DER, serialization.PublicFormat.PKCS1)


def rsa_key(document: x509.Certificate | x509.CertificateSigningRequest) -> rsa.RSAPublicKey:
    if not isinstance(key := document.public_key(), rsa.RSAPublicKey) or key.key_size < 2048:
        raise ValueError("the key is not of the kind that a kit has")
    return key


def private_mask_key(key: rsa.RSAPrivateKey) -> bytes:
    """The X25519 key for jobs that have no round to spare for fresh ones. It is derived from the kit's RSA key."""
    factor = min(key.private_numbers().p, key.private_numbers().q).to_bytes(key.key_size // 8)
    return HKDF(hashes.SHA256(), 32, None, _MASK_KEY.encode()).derive(factor)


def public_mask_key(key: rsa.RSAPrivateKey) -> bytes:
    return x25519.X25519PrivateKey.from_private_bytes(private_mask_key(key)).public_key().public_bytes_raw()


def as_name(mask_key: bytes) -> x509.GeneralName:
    """How a certificate, or the request for one, states the public mask key."""
    return x509.UniformResourceIdentifier(_MASK_KEY + mask_key.hex())


def stated_mask_key(document: x509.Certificate | x509.CertificateSigningRequest) -> bytes | None:
    """None in an older kit."""
    lists = (each.value for each in document.extensions if isinstance(each.value, x509.SubjectAlternativeName))
    names = (name for each in lists for name in each.get_values_for_type(x509.UniformResourceIdentifier))
    return next((bytes.fromhex(name.removeprefix(_MASK_KEY)) for name in names if name.startswith(_MASK_KEY)), None)
