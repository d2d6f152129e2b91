"""A plain container on an emulated machine, which has a kernel of its own and may be of another architecture."""

import pytest
from support.machine.image import image_of
from support.machine.machines import Emulated
from support.machine.site import Site
from support.machine.workloads import Plain, as_owner


@pytest.mark.parametrize(("architecture", "kernel_says"), [("amd64", "x86_64"), ("arm64", "aarch64")])
def test_a_container_is_saved_recreated_and_restored_and_outlives_a_cut_and_a_reboot(
    directory, architecture, kernel_says
):
    with Emulated(image_of(architecture), directory) as machine:
        machine.boot()
        assert machine.sh(as_owner("uname -m; docker info --format '{{.CgroupVersion}}'")).split() == [kernel_says, "2"]
        site = Site(machine, Plain)
        (notes,) = site.workloads
        notes.create()
        saved, old = notes.write(), notes.container_id
        backup = site.module("sandbox_backup", **notes.options)["backup"]
        assert backup["not_checked"] == {}
        later = notes.write()

        site.module("sandbox_recreate", container_id=old, **notes.options)
        assert (notes.container_id != old, notes.state()) == (True, later)

        site.module("sandbox_restore", container_id=notes.container_id, backup_id=backup["id"], **notes.options)
        machine.cut_power()
        machine.boot()
        site.await_recovery()
        assert notes.state() == saved

        machine.reboot()
        site.await_recovery()
        assert notes.state() == saved
