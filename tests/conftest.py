import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests that call willrun in this process leave nothing in the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WILLRUN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
