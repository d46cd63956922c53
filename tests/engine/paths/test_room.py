import torch

from tuneoff.engine.paths import room


def test_a_containers_limit_counts_though_the_machine_has_more(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    monkeypatch.setattr(room, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(room, "_GROUPS", tmp_path)
    assert room.free_bytes(torch.device("cpu")) > 1 << 20
    (tmp_path / "job/memory.max").write_text(f"{1 << 20}\n")
    assert room.free_bytes(torch.device("cpu")) < 1 << 20
