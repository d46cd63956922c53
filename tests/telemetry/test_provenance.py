import json
import os
import subprocess

import pytest

from tuneoff.telemetry import package_versions
from tuneoff.telemetry.provenance import describe_package


def git(folder, *arguments):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    command = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.check_output(command, text=True, env=environment).strip()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package that cannot be imported somewhere in a repository, and commits everything."""

    def install(where, direct_url=None):
        folder = tmp_path / where
        (folder / "probe").mkdir(parents=True)
        (folder / "probe" / "__init__.py").write_text("raise SystemExit('imported')")
        (folder / "probe-1.2.dist-info").mkdir()
        (folder / "probe-1.2.dist-info" / "METADATA").write_text("Name: probe\nVersion: 1.2\n")
        if direct_url:
            (folder / "probe-1.2.dist-info" / "direct_url.json").write_text(json.dumps(direct_url))
        git(tmp_path, "init", "-q", "-b", "work")
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-qm", "All")
        monkeypatch.syspath_prepend(folder)
        monkeypatch.chdir(tmp_path)
        return git(tmp_path, "rev-parse", "HEAD")

    return install


def test_an_installed_package_does_not_get_the_commit_of_the_repository_around_it(install):
    install(".venv/site-packages")
    assert describe_package("probe") == {"version": "1.2", "commit": None, "branch": None}


@pytest.mark.parametrize("where", ["src", "."])
def test_a_checkout_has_its_commit_and_branch(install, where):
    commit = install(where)
    assert describe_package("probe") == {"version": "1.2", "commit": commit, "branch": "work"}


def test_a_branchs_name_is_read_whatever_the_code_page(install, tmp_path, monkeypatch):
    install("src")
    git(tmp_path, "branch", "-m", "ブランチ")
    monkeypatch.setattr(subprocess, "_text_encoding", lambda: "cp1252")
    assert describe_package("probe")["branch"] == "ブランチ"


def test_an_install_from_a_git_url_has_the_commit_that_pip_noted(install):
    install("site-packages", {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "dev"}})
    assert describe_package("probe") == {"version": "1.2", "commit": "abc123", "branch": "dev"}


def test_a_machine_without_git_still_has_versions(install, monkeypatch):
    install("src")
    monkeypatch.setenv("PATH", "")
    assert describe_package("probe") == {"version": "1.2", "commit": None, "branch": None}


def test_every_package_has_an_entry_and_a_missing_one_is_none():
    assert list(package_versions()) == [
        "tuneoff",
        "torch",
        "transformers",
        "peft",
        "datasets",
        "bitsandbytes",
    ]
    assert describe_package("a-package-that-nobody-has") is None
