from tests.support.caching import built, site

__all__ = ["built", "site"]
