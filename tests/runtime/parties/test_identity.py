import pytest

from relayforest.runtime.parties.authority import Authority
from relayforest.runtime.parties.identity import Identity


def test_a_signature_holds_for_its_party_message_and_federation_alone(tmp_path):
    for federation in ("ours", "theirs"):
        Authority.found(tmp_path / federation, "localhost", 8002, ["a", "b"], days=60)
    a, b, stranger = (Identity.of_kit(tmp_path / kit) for kit in ("ours/a", "ours/b", "theirs/a"))
    signature = a.sign(b"key")
    b.verify("a", b"key", signature)
    b.verify("coordinator", b"key", Identity.of_kit(tmp_path / "ours/coordinator").sign(b"key"))
    for wrong in [
        ("b", b"key", signature),
        ("a", b"other", signature),
        ("a", b"key", signature[:-1]),
        ("a", b"key", stranger.sign(b"key")),
    ]:
        with pytest.raises(ValueError, match=r"signature|certificate"):
            b.verify(*wrong)
