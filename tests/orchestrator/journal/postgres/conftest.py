import pytest


@pytest.fixture
def journal_location(postgres):
    return postgres.create_database()
