import pytest

from consumers import content


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def write(text, name="input"):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks that end anywhere, so that small files cross many boundaries."""
    monkeypatch.setattr(content, "BLOCK_BYTES", 997)
    monkeypatch.setattr(content, "_LINE_ROOM", 1)
