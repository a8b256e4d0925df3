import signal

import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests that call willrun in this process leave nothing in the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WILLRUN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def hangups_are_heard():
    """Under nohup, children would inherit that the signal is ignored. A handler is not inherited."""
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
