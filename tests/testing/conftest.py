import re

import pytest

from tests.testing.sdk_clients import CLIENT_CLASSES, SDK_STATUS_ERRORS


@pytest.fixture(scope="module", params=CLIENT_CLASSES)
def client(request, module_model):
    client = CLIENT_CLASSES[request.param](module_model)
    with client.sdk:
        yield client


@pytest.fixture
def assert_rejected(model, client):
    """Check that a request gets HTTP 400 with `expected_error`, and that `verify` reports it."""

    def assert_rejected(expected_error, history, **options):
        with pytest.raises(SDK_STATUS_ERRORS) as raised:
            client.complete(history, **options)
        assert raised.value.status_code == 400
        assert re.search(expected_error, raised.value.response.json()["error"]["message"])
        with pytest.raises(AssertionError, match=f"malformed request: .*({expected_error})"):
            model.verify()

    return assert_rejected
