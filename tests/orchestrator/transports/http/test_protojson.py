"""Any client input decodes to a request message, or raises `InvalidInput`."""

import contextlib
import json

from hypothesis import given
from hypothesis import strategies as st

from coterie.errors import InvalidInput
from coterie.v1.orchestrator_pb2 import StartRunRequest
from coterie.v1.run_pb2 import Limits
from coterie_orchestrator.transports.http import protojson
from coterie_orchestrator.transports.http.routes import ROUTES

FIELD_NAMES = st.sampled_from([field.name for field in Limits.DESCRIPTOR.fields]) | st.text()
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(FIELD_NAMES, children, max_size=2)
    ),
    max_leaves=4,
)
REQUEST_FIELDS = st.sampled_from(
    [field for route in ROUTES for field in route.rpc.input_type.fields]
)


@given(REQUEST_FIELDS, JSON_VALUES)
def test_no_value_raises_anything_but_invalid_input(field, value):
    request_type, name = field.containing_type, field.json_name
    for body, query in ((json.dumps({name: value}).encode(), []), (b"", [(name, str(value))])):
        with contextlib.suppress(InvalidInput):
            assert protojson.decode_request(request_type, body, query).DESCRIPTOR is request_type


@given(
    st.builds(
        StartRunRequest,
        task=st.text(),
        graph=st.text(),
        wait=st.booleans(),
        limits=st.builds(
            Limits, seconds=st.floats(0, 1e300), tokens=st.integers(-(2**31), 2**31 - 1)
        ),
    )
)
def test_encoding_and_decoding_round_trip(message):
    assert (
        protojson.decode_request(message.DESCRIPTOR, protojson.encode_message(message), [])
        == message
    )
