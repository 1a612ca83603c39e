"""A record's header."""

import subprocess

import numpy as np
import pytest

import gonogo


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "damaged"), ("[1]\n", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "upgrade")],
)
def test_a_foreign_file_is_named(tmp_path, content, message):
    (tmp_path / "toy.jsonl").write_text(content)
    with pytest.raises(ValueError, match=f"toy.jsonl.*{message}"):
        gonogo.load(tmp_path)


def test_a_record_holds_the_commit_of_its_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def header():
        return gonogo.decide(cpu=np.sum, inputs=lambda n, rng: rng.random(n), sizes=[8]).record.header

    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert "commit" not in header()
    (tmp_path / "code.py").write_text("1")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    (tmp_path / "untracked").touch()
    assert ((found := header())["commit"], found["uncommitted_changes"]) == (git("rev-parse", "HEAD"), False)
    (tmp_path / "code.py").write_text("2")
    assert header()["uncommitted_changes"]
