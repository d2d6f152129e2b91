---
version: 1
dependencies:
  python: requirements.txt
  system: bindep.txt
