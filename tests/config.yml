---
# For `ansible-test sanity`.
modules:
  python_requires: ">=3.9"
