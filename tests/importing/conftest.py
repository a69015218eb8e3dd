import pytest

from mtamcr_env.importing import import_dataset


@pytest.fixture
def import_text(tmp_path):
    """Import tables given as text or bytes."""

    def call(items, interactions=None, **options):
        paths = {}
        for name, content in {"items": items, "interactions": interactions}.items():
            if content is not None:
                paths[name] = tmp_path / f"{name}.csv"
                paths[name].write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_dataset(**paths, **options)

    return call
