"""Running a network in OpenVINO or PyTorch."""
