---
# It has NVIDIA's programs, and no GPU of theirs.
files:
  /sys/class/dmi/id/product_name: "XPS 13 9340\n"
  /sys/bus/pci/devices/0000:00:02.0/vendor: "0x8086\n"
  /sys/bus/pci/devices/0000:00:02.0/device: "0x7d55\n"
  /sys/bus/pci/devices/0000:00:02.0/class: "0x030000\n"
  /proc/sys/kernel/osrelease: "6.8.0-124-generic\n"
nodes: {}
nvidia-smi:
  path: /usr/bin/nvidia-smi
  gpus: []
