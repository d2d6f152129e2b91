---
minor_changes:
  - The package holds a reference of its modules, filters, inventory plugin and roles in ``docs/reference``.
  - The molecule scenario ``own_image`` puts an image of yours through a restore, a crash, a rollback and an upgrade.
