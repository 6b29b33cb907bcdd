import zlib
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_forest import small_forest
from wired_site import WiredSite

from relayforest.data.rows import Rows
from relayforest.data.table import Levels, Numbers, Table
from relayforest.errors import ProtocolError, Refusal, RelayForestError
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.file import to_bytes
from relayforest.forest.forest import Forest
from relayforest.forest.record import RECORD
from relayforest.packing import pack
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.counts import StoredCounts
from relayforest.protocol.federation import Federation
from relayforest.protocol.jobs.forests import HandOver
from relayforest.protocol.messages import Request, Sum
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.schema.edges import CountCells, OwnEdges
from relayforest.protocol.schema.level_counts import CountClasses
from relayforest.protocol.site import Site, secret_from
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.labels import Label
from relayforest.protocol.wire import codec
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.protocol.wire.codec import OutOfStep, RequestReader, RequestWriter, read_reply
from relayforest.runtime import local
from relayforest.runtime.traffic import Traffic
from relayforest.settings import Settings, preset
from relayforest.study.public import PublicSchema
from relayforest.threads import ONE_THREAD
from relayforest.trees.grid import LOWEST_KEY, Cells
from relayforest.trees.nodes import RULE, Trees, pack_rules

SMALL = Settings(n_estimators=4, exact=True, random_state=1)


def rows_of(seed, n_rows=150):
    random = np.random.default_rng(seed)
    x, y, colour = random.normal(seed, size=n_rows), random.integers(-5, 5, n_rows), random.integers(-1, 3, n_rows)
    labels = (x + (colour == 1) + random.normal(size=n_rows) > 1) * 1 + (y > 2)
    columns = {"x": Numbers(x), "y": Numbers(y * 1.0), "colour": Levels(colour.astype(np.int32), ("r", "g", "b"))}
    return Rows(Table(columns, n_rows), Levels(labels.astype(np.int32), ("no", "yes", "maybe")))


PARTS = {name: rows_of(seed) for seed, name in enumerate("abc")}


def site(name="a", floor=3):
    return Site(name, PARTS[name], Policy(floor), secret_from(1))


def train_wired(chosen, floor=3, batch_size=None):
    sites = {name: WiredSite(site(name, floor)) for name in PARTS}
    steps = Coordinator(
        Federation(sites, terms=JobTerms.of(chosen, sites, None)), chosen, PublicSchema(), batch_size=batch_size
    ).run()
    return local.carry(steps, sites, ONE_THREAD), sites


@pytest.fixture(scope="module")
def messages():
    return train_wired(SMALL)[1]["a"].received


@pytest.fixture
def batch():
    seen = []
    local.train(PARTS, SMALL, PublicSchema(), watch=lambda requests, replies: seen.extend(requests.values()))
    return next(request.batch for request in seen if isinstance(request, Grow))


def passed(request, forms=ALLOWED):
    return RequestReader("a", forms).read(RequestWriter().write(request))


@pytest.mark.parametrize(
    "changes", [{}, {"max_depth": 3}, {"vote": "share"}, preset("classic"), preset("forest-rc", oblique=2)], ids=str
)
@pytest.mark.parametrize("batch_size", [None, 3])
def test_the_wire_changes_no_model(changes, batch_size):
    chosen = replace(SMALL, **changes)
    models = train_wired(chosen, 1, batch_size)[0], local.train(PARTS, chosen, PublicSchema())
    assert len({to_bytes(model.without_sections(RECORD)) for model in models}) == 1  # which says "simulated"


def test_the_schema_and_each_split_are_sent_once(batch):
    writer, reader, request = RequestWriter(), RequestReader("a", ALLOWED), Grow(batch, np.arange(4))
    first, second = writer.write(request), writer.write(request)
    assert len(second) < len(first) / 8
    one, other = reader.read(first).batch, reader.read(second).batch
    assert one is other
    assert np.array_equal(one.trees.splits().splits, batch.trees.splits().splits)
    assert len(one.updates) == len(batch.updates) > 0


def test_a_site_that_missed_a_message_says_so(batch):
    writer, reader, request = RequestWriter(), RequestReader("a", ALLOWED), Grow(batch, np.arange(4))
    writer.write(request)
    with pytest.raises(OutOfStep):
        reader.read(writer.write(request))
    assert reader.read(RequestWriter().write(request)).batch.trees.sizes.tolist() == batch.trees.sizes.tolist()


def test_traffic_is_what_crosses():
    traffic = Traffic()
    local.train(PARTS, SMALL, PublicSchema(), watch=traffic)
    for name, wired in train_wired(SMALL)[1].items():
        assert traffic.sent[name] == sum(len(zlib.compress(each, 1)) for each in wired.sent)
        assert traffic.received[name] == sum(len(zlib.compress(each, 1)) for each in wired.received)
        assert len(wired.sent) <= traffic.rounds


def test_what_follows_single_rows_is_refused():
    with pytest.raises(Refusal, match="OwnEdges"):
        passed(OwnEdges(("x",)))
    with pytest.raises(Refusal, match="floor is 4"):
        train_wired(SMALL, floor=4)


class Wrapped(Request, frozen=True, eq=False):
    inner: Sum


class Keep(Request, frozen=True, eq=False):
    forest: Forest


MORE = (*ALLOWED, Wrapped, Keep)


def test_a_request_inside_another_is_checked_too(batch):
    assert passed(Wrapped(Label(batch, np.arange(4), True)), MORE).inner.pooled
    with pytest.raises(ProtocolError, match="floor"):
        passed(Wrapped(CountClasses(("no",), 0)), MORE)
    with pytest.raises(Refusal, match="Grow"):
        passed(Wrapped(Grow(batch, np.arange(4))), MORE)


def test_a_model_is_sent_once():
    forest, writer, reader = local.train(PARTS, SMALL, PublicSchema()), RequestWriter(), RequestReader("a", MORE)
    reader.read(writer.write(Keep(forest)))
    again = writer.write(Keep(forest.with_section("note", 1)))
    assert len(again) < len(to_bytes(forest)) / 10
    assert to_bytes(reader.read(again).forest) == to_bytes(forest.with_section("note", 1))


@pytest.mark.parametrize(
    "cell", [(1, LOWEST_KEY, 64, 12), (0, 0, 64, 12), (0, 1, 8, 3), (0, 0, 8, 9), (0, 0, 70, 3), (0, 0, 60, 40)]
)
def test_cells_off_the_grid_are_refused(cell):
    with pytest.raises(ProtocolError):
        passed(CountCells(("x",), Cells(*np.array(cell)[:, None]), 3))


@pytest.mark.parametrize("change", [{"floor": 0}, {"label_floor": 2**62}, {"sites": ("b", "c")}])
def test_a_bad_plan_is_refused(batch, change):
    with pytest.raises(ProtocolError):
        passed(Grow(replace(batch, plan=msgspec.structs.replace(batch.plan, **change)), np.arange(4)))


def test_a_tree_that_does_not_fit_the_columns_is_refused(batch):
    splits = batch.trees.splits()
    splits.splits[0, RULE] = pack_rules(3, 0, 1)
    with pytest.raises(ProtocolError, match="features are out of range"):
        passed(Grow(replace(batch, trees=Trees.from_splits(splits)), np.arange(4)))


@pytest.mark.parametrize(("gaps", "values"), [([3], [1]), ([1, 0], [1, 1]), ([2, 1], [1, 1]), ([1], [-1]), ([1], [])])
def test_counts_that_do_not_fit_the_request_are_refused(gaps, values):
    data = zlib.compress(pack(StoredCounts(np.array(gaps), np.array(values, np.int64))))
    with pytest.raises(ProtocolError, match="Site 'a' sent a malformed reply"):
        read_reply(CountClasses(("no", "yes"), 3), data, "a")


def test_a_message_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(codec, "MAX_MESSAGE_BYTES", 1000)
    with pytest.raises(ProtocolError, match="larger than the limit"):
        RequestReader("a", ALLOWED).read(zlib.compress(bytes(1001)))


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_request_is_answered_or_refused_and_nothing_else(messages, data):
    *before, damaged = messages[: data.draw(st.integers(1, len(messages)))]
    reader, damaged = RequestReader("a", ALLOWED), bytearray(damaged)
    for message in before:
        reader.read(zlib.compress(message, 0))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    with suppress(RelayForestError):
        request = reader.read(zlib.compress(damaged))
        read_reply(request, codec.write_reply(request, site().answer(request)), "a")


def test_new_sections_for_a_model_that_a_site_holds_are_checked():
    forest, writer, reader = small_forest(), RequestWriter(), RequestReader("a", ALLOWED)
    reader.read(writer.write(HandOver(forest)))
    unfit = forest.with_section(CALIBRATION, Calibration(0.01, 1.0, (0.0, 0.0, 0.0), rows=50))
    with pytest.raises(ProtocolError, match="calibration does not fit"):
        reader.read(writer.write(HandOver(unfit)))
