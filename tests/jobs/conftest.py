import pytest


@pytest.fixture(scope="session")
def contrary(tmp_path_factory):
    """Validation rows with a label that no training row has, so that a run soon overfits."""
    path = tmp_path_factory.mktemp("data") / "contrary.csv"
    path.write_text("text,label\none one sky,what is it\ntwo two leaf,what is it\n")
    return path
