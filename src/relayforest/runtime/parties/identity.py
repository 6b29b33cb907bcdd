"""Who a party is: it signs with its kit's key, and checks the others against the federation's authority."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from relayforest.runtime.parties.kits import AUTHORITY, CERTIFICATE, COORDINATOR, KEY, SERVER, name_on, read_certificate

_PURPOSE = b"relayforest signature\0"  # the same key signs TLS handshakes, which never begin so
_PADDING = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)


@dataclass(frozen=True)
class Identity:
    key: rsa.RSAPrivateKey
    certificate: x509.Certificate
    authority: x509.Certificate

    @classmethod
    def of_kit(cls, folder: Path) -> "Identity":
        key = serialization.load_pem_private_key((folder / KEY).read_bytes(), None)
        assert isinstance(key, rsa.RSAPrivateKey)
        return cls(key, read_certificate(folder / CERTIFICATE), read_certificate(folder / AUTHORITY))

    def sign(self, message: bytes) -> bytes:
        """The signature carries the certificate, and differs from call to call."""
        signed = self.key.sign(_PURPOSE + message, _PADDING, hashes.SHA256())
        return msgspec.msgpack.encode((self.certificate.public_bytes(serialization.Encoding.DER), signed))

    def verify(self, name: str, message: bytes, signature: bytes) -> None:
        """Raise ValueError unless the federation's party of this name signed the message."""
        try:
            encoded, signed = msgspec.msgpack.decode(signature, type=tuple[bytes, bytes])
            self.key_of(name, encoded).verify(signed, _PURPOSE + message, _PADDING, hashes.SHA256())
        except (msgspec.DecodeError, InvalidSignature):
            raise ValueError(f"the signature is not that of {name}") from None

    def key_of(self, name: str, encoded_certificate: bytes) -> rsa.RSAPublicKey:
        """The key that the certificate vouches for. Raises ValueError unless it is this party's, and valid today."""
        try:
            certificate = x509.load_der_x509_certificate(encoded_certificate)
            certificate.verify_directly_issued_by(self.authority)
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
            raise ValueError(f"the certificate of {name} is not from this federation") from None
        key = certificate.public_key()
        if name_on(certificate) != (SERVER if name == COORDINATOR else name) or not isinstance(key, rsa.RSAPublicKey):
            raise ValueError(f"the certificate is not that of {name}")
        if not certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc:
            raise ValueError(f"the certificate of {name} is not valid today")
        return key
