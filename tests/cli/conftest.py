import pytest
import rig


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    temporary = tmp_path.with_name(f"{tmp_path.name}-temporary")
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))


@pytest.fixture
def phone(monkeypatch):
    return rig.attach_phone(monkeypatch)
