import torch

from tuneoff.engine.paths import memory


def test_a_containers_limit_counts_though_the_machine_has_more(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_bytes(torch.device("cpu")) > 1 << 20
    (tmp_path / "job/memory.max").write_text(f"{1 << 20}\n")
    assert memory.free_bytes(torch.device("cpu")) < 1 << 20
