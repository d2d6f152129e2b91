"""The main jobs on rootless Docker, which the ordinary user runs under systemd and has chosen as a Docker context."""

from support.machine.image import UID, USER, image_of, native_architecture
from support.machine.machines import Quick
from support.machine.site import Site
from support.machine.workloads import Plain, install_programs

# A user namespace may mount /proc and /sys only if they are in full view somewhere, and nspawn covers parts of both.
_SHOW_KERNEL_FILES = """
mkdir -m 700 /uncovered; mkdir /uncovered/proc /uncovered/sys
printf 'none /uncovered/proc proc defaults\\nnone /uncovered/sys sysfs defaults\\n' >> /etc/fstab; mount -a
"""
_SET_UP = "PATH=$PATH:/usr/sbin dockerd-rootless-setuptool.sh install --skip-iptables"
_CHOOSE_IT = f"docker context create own --docker host=unix:///run/user/{UID}/docker.sock; docker context use own"


def test_a_container_is_saved_recreated_restored_rolled_back_and_healed_after_a_cut(directory):
    with Quick(image_of(native_architecture()), directory) as machine:
        install_programs(machine)
        machine.boot()
        machine.sh(f"{_SHOW_KERNEL_FILES} systemctl disable --now docker.socket docker; rm -f /run/docker.sock")
        machine.sh("ln -s /usr/share/docker.io/contrib/dockerd-rootless* /usr/bin")
        machine.sh(f"loginctl enable-linger {USER}; {_CHOOSE_IT}")
        machine.sh(f"{_SET_UP}; {_CHOOSE_IT}", USER)
        assert "rootless" in machine.sh("docker info --format '{{.SecurityOptions}}'")
        site = Site(machine, Plain)
        (notes,) = site.workloads
        notes.create()
        # The image's own directory is replaced, which an overlay marks in another way when it is rootless.
        notes.sh("chown 5:6 /srv/1.md /data/1.md; rm /bin/vi; rm -r /tmp; mkdir /tmp")
        saved, old = notes.write(), notes.container_id
        backup = site.module("sandbox_backup", **notes.options)["backup"]
        assert backup["not_checked"] == {}
        later = notes.write()

        site.play("recreate", lifeboat_names="notes", lifeboat_force=True)
        assert (notes.container_id != old, notes.state()) == (True, later)
        notes.sh("test ! -e /bin/vi")
        assert site.attempt("recreate", lifeboat_names="notes", lifeboat_image=notes.broken_image).returncode
        assert notes.state() == later

        site.install_watch()
        site.play("restore", lifeboat_names="notes", lifeboat_backup_id=backup["id"])
        machine.sh("docker update --restart=no notes")
        machine.cut_power()
        machine.boot()
        site.await_recovery()
        assert notes.state() == saved
