"""Run a module in Python's place, and write the megabytes of its largest process to the file named first."""

import resource
import subprocess
import sys
from pathlib import Path

status = subprocess.call([sys.executable, *sys.argv[2:]])
Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6))
sys.exit(status)
