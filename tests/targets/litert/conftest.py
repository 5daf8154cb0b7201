import pytest

from tests.support.android import Converted
from tests.support.models import tiny_model


@pytest.fixture
def convert(tmp_path):
    def converted(body, tensors, **options):
        return Converted(*tiny_model(body, **tensors), tmp_path, **options)

    return converted
