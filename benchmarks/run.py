"""Times every feature, through the library and the command line, and prints Markdown tables.

uv run python benchmarks/run.py [PART ...]
"""

import subprocess
import sys
from pathlib import Path

PARTS = (
    "spectral",
    "lumpy",
    "design",
    "own_models",
    "own_data",
    "tasks",
    "learned",
    "scans",
    "scale",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    for part in sys.argv[1:] or PARTS:
        print(f"\n## {part}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{part}.py")], check=True)
