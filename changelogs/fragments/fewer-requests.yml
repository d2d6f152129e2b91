---
minor_changes:
  - The changes in a small directory of the image are read from the engine in one request, and not in one each.
