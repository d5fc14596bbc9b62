"""Runs each Python example of the README and the docs against the broker at AMQP_URL."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCUMENTED_URL = "amqp://guest:guest@localhost:5672"

pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
examples = [(page, code) for page in pages for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
assert examples, "no examples were found"
for page, code in examples:
    assert DOCUMENTED_URL in code, f"an example in {page.name} would not reach the broker under test"
    subprocess.run([sys.executable, "-c", code.replace(DOCUMENTED_URL, os.environ["AMQP_URL"])], check=True, timeout=60)
    print(f"ok: an example in {page.name}")
