def test_optimize_and_export_say_what_they_did(command, picture_run, pictures, tmp_path, counted_time):
    small = tmp_path / "small.safetensors"
    status, out, _ = command("optimize", picture_run, pictures, "--out", small, "--tolerance", 0.05)
    assert status == 0
    assert all(text in out for text in ("original", "Dice", "× smaller"))
    assert "8 bits" in command("info", small)[1]
    assert "--overwrite" in command("optimize", picture_run, pictures, "--out", small)[2]
    assert "of PyTorch's" in command("export", small, "--out", tmp_path / "small.onnx")[1]
