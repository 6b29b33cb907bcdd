"""The keys of a job's masks, and what a site requires of the other sites in a total before it adds its part."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import msgspec

from relayforest.data.people import count_people
from relayforest.errors import ProtocolError, Refusal, notice
from relayforest.packing import pack, require, unpack
from relayforest.privacy import masks
from relayforest.protocol.messages import Request, Sum
from relayforest.protocol.policy import LEAST_SITES, Basis, JobTerms, Subject
from relayforest.protocol.site import Site
from relayforest.study.folds import sites_in

_MIN_SHARE = 1 / 20  # The sites that hide a site must together have this share of its number of people.
_MARGIN_SIGMAS = 3  # The sizes are noisy, so they must fall short of that by this many sigmas.
_LONGEST_SIGNATURE = 1 << 13


class Key(msgspec.Struct, frozen=True):
    """What a site tells the others, through the coordinator."""

    public: bytes
    may_be_seen: bool  # it allows its own counts to become known
    shows_scores: bool = False  # the same for its scores
    people: dict[str, int] = {}  # roughly, in each set of rows that a `Sum` may be over; empty if it does not say
    signature: bytes = b""

    def signed_part(self, site: Site) -> bytes:
        """It includes the job's terms as `site` knows them, so sites that were told different terms find out."""
        return pack(("mask key", site.terms, self.unsigned()))

    def unsigned(self) -> "Key":
        return msgspec.structs.replace(self, signature=b"")

    def consents_to(self, request: Sum) -> bool:
        return self.may_be_seen or (self.shows_scores and request.own_basis() == "scores")


class OfferKey(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "The signed public key for this job's masks, the site's consents, and its rough number of people, so that the "
        "others can tell whether it hides them. In a job with noise, that number has noise, except for test rows."
    )
    basis: ClassVar[Basis] = "free"  # `answer` pays for the noise itself
    subjects: ClassVar[tuple[Subject, ...]] = "model", "cohort"
    reply_type: ClassVar[Any] = Key

    def serve(self, site: Site) -> Key:
        if (stored := site.account.recall("offer")) is None:
            site.account.note("offer", stored := pack(self.answer(site)))
        return unpack(stored, Key)

    def answer(self, site: Site) -> Key:
        policy, n_people = site.policy, int(count_people(site.rows)[0])
        if site.terms.budget is None:
            n_people = _rounded(n_people) * policy.exact
        else:
            site.account.reserve(site.terms.size_cost, policy.limit)
            n_people = round(site.random.normal(n_people, site.terms.size_sigma))
        people = {
            "training rows": n_people,
            "out-of-bag rows": n_people * policy.out_of_bag,
            "test rows": 0 if site.test_rows is None else _rounded(int(count_people(site.test_rows)[0]), policy.floor),
        }
        key = Key(masks.public_key(site.account.key), policy.unmasked, policy.scores_by_site, people)
        if site.identity:
            key = msgspec.structs.replace(key, signature=site.identity.sign(key.signed_part(site)))
        return key

    def read_reply(self, stored: Key) -> Key:
        require(len(stored.public) == masks.KEY_BYTES, "its key has the wrong length")
        require(len(stored.signature) <= _LONGEST_SIGNATURE and len(stored.people) < 10, "its key is too long")
        return stored

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.masked


def _rounded(count: int, floor: int = 1) -> int:
    """Down to 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. Under the floor it is 0, and else never less than the floor."""
    shift = max(count.bit_length() - 2, 0)
    return max(count >> shift << shift, floor) if count >= floor else 0


def exposed_sites(keys: Mapping[str, Key], request: Sum, size_sigma: float) -> list[str]:
    """The sites that a total over `keys` would not hide, and that do not consent to that.

    Any one site can subtract its own part. So the others, even without the largest of them, must hide a site.
    """
    names = request.contributors(keys)
    sizes = {name: keys[name].people.get(request.over, 1 << 30) for name in names}
    margin = 0 if request.over == "test rows" else _MARGIN_SIGMAS * size_sigma * len(names) ** 0.5
    total, (largest, second) = sum(sizes.values()), sorted([*sizes.values(), 0, 0], reverse=True)[:2]

    def is_hidden(size: int) -> bool:
        others = total - size - (second if size == largest else largest)
        return len(names) >= LEAST_SITES and others + margin >= _MIN_SHARE * size

    return sorted(name for name in names if not is_hidden(sizes[name]) and not keys[name].consents_to(request))


def learn_keys(site: Site, keys: Mapping[str, Key]) -> None:
    """Keep the keys of the job's sites, once their signatures hold. A site has one key for the whole job.

    They are kept without their signatures, which change when a certificate is renewed.
    """
    known, signers = _known_keys(site), unpack(site.account.recall("signers") or pack({}), dict[str, bytes])
    unsigned = {name: key.unsigned() for name, key in keys.items()}
    if any(name not in site.terms.sites or known.get(name, key) != key for name, key in unsigned.items()):
        raise Refusal("The coordinator passed on a key that is not that of one of the job's sites.")
    if not (new := sorted(keys.keys() - known.keys())):
        return
    try:
        for name in new:
            if site.identity:
                signers[name] = site.identity.signing_site(name, keys[name].signed_part(site), keys[name].signature)
    except ValueError:
        raise Refusal(
            f"The key of site {name!r} is not signed with a site's kit of that name, or that site was told of another "
            "job."
        ) from None
    if len(set(signers.values())) < len(signers):
        raise Refusal("Two of the job's sites sign with the same key, so they are one party.")
    site.account.note("signers", pack(signers))
    site.account.note("keys", pack(known | unsigned))


def keys_for_total(site: Site, names: Collection[str], request: Sum) -> dict[str, Key]:
    """The keys of these sites, or a Refusal if a total over them could show this site's part, or another's."""
    known = _known_keys(site)
    if site.name not in names or not known.keys() >= set(names):
        raise ProtocolError("The coordinator asks for a total over sites whose keys it has not passed on.")
    keys = {name: known[name] for name in names}
    if keys[site.name].public != masks.public_key(site.account.key):
        raise Refusal(f"Site {site.name!r} no longer has the key with which the job began. Start the job afresh.")
    if len({key.public for key in keys.values()}) < len(keys):
        raise Refusal("Two of the job's sites have the same key.")
    site.policy.require_cover(len(keys))
    if site.name in exposed_sites(keys, request, site.terms.size_sigma):
        raise Refusal(
            f"The other sites in a total are too few or too small to hide site {site.name!r}. "
            "It can consent with --allow-unmasked."
        )
    _pin_total(site, names, request, known)
    return keys


def keys_from_kits(
    site: Site, certificates: Mapping[str, bytes], request: Sum, purpose: bytes
) -> tuple[bytes, dict[str, bytes]]:
    """The private key and the public ones, for a job's first total if no round has gone before it.

    No sizes are known yet, so that total is over all sites of its training, which has no other of its kind.
    """
    pinned = site.account.pinned(f"first-total-{hashlib.sha256(repr(site.held_out).encode()).hexdigest()}", purpose)
    is_first, left_out = not _known_keys(site) and pinned == purpose, sites_in(site.held_out)
    if not (
        site.identity and site.terms.few_trips and is_first and certificates.keys() == {*site.terms.sites} - {*left_out}
    ):
        raise Refusal("The kits' keys serve only the first total of a job of few trips, over all of its sites.")
    site.policy.require_cover(len(certificates))
    try:
        private, public = site.identity.kit_keys(certificates)
    except ValueError as error:
        raise Refusal(f"The job's mask keys cannot be trusted: {error}.") from None
    if public[site.name] != masks.public_key(private) or len(set(public.values())) < len(public):
        raise Refusal("The job's certificates do not give each site a mask key of its own, and this site its kit's.")
    if not left_out:  # those sites have consented: the masks of the whole total cancel only if all took these terms
        _pin_total(site, certificates, request, {})
    return private, public


def _pin_total(site: Site, names: Collection[str], request: Sum, known: Mapping[str, Key]) -> None:
    for quantity in request.quantities():
        _pin(site, quantity, set(names), {name for name, key in known.items() if key.may_be_seen})
    consenting = {name for name, key in known.items() if key.consents_to(request)}
    _pin(site, type(request).__name__, request.contributors(names), consenting)


def willing_to_show(consents: Mapping[str, bool]) -> list[str]:
    """The sites that consent to be shown alone, less those that must stay in the rest of a total to hide the others."""
    willing = sorted(site for site, consent in consents.items() if consent)
    return willing if len(willing) == len(consents) else willing[: max(0, len(consents) - LEAST_SITES)]


def safe_to_show(consents: Mapping[str, bool]) -> list[str]:
    """The same, with a notice of those that are held back."""
    shown = willing_to_show(consents)
    if held_back := ", ".join(repr(site) for site, consent in consents.items() if consent and site not in shown):
        notice(f"No results of their own are given for {held_back}: another site's could then be had by subtraction.")
    return shown


def require_hidden_rest(site: Site, kind: str) -> None:
    """Before a site gives its own part of the last total of this kind of request: the rest must hide the others."""
    if site.terms.masked:
        known = _known_keys(site)
        consents = {name: known[name].shows_scores for name in _last_sites(site, kind) if name in known}
        if site.name not in willing_to_show(consents):
            raise Refusal("This site's own part could be subtracted from the total, to show another site's.")


def _last_sites(site: Site, subject: str) -> list[str]:
    return unpack(site.account.recall(f"sites of {subject}") or pack([]), list[str])


def _pin(site: Site, subject: str, names: set[str], consenting: set[str]) -> None:
    """Totals over two sets of sites can be subtracted. So a site leaves only if it consents, or joins if all do."""
    if (before := set(_last_sites(site, subject))) == names:
        return
    if before and not (before | names if names - before else before - names) <= consenting:
        raise Refusal(
            "The job asks for one total over two sets of sites, whose difference would show a site that has not "
            "consented to that."
        )
    site.account.note(f"sites of {subject}", pack(sorted(names)))


def _known_keys(site: Site) -> dict[str, Key]:
    return unpack(site.account.recall("keys") or pack({}), dict[str, Key])
