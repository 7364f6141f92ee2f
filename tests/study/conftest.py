from tests.study.fixtures import toy_kinds_and_cache  # noqa: F401
