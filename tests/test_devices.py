import subprocess
import sys
from pathlib import Path


def test_everything_on_cuda_or_on_a_device_as_strict():
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("on_device.py")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
