---
files:
  /sys/class/dmi/id/product_name: "NVIDIA_DGX_Spark\n"
  /sys/bus/pci/devices/000f:01:00.0/vendor: "0x10de\n"
  /sys/bus/pci/devices/000f:01:00.0/device: "0x2e12\n"
  /sys/bus/pci/devices/000f:01:00.0/class: "0x030000\n"
  /proc/sys/kernel/osrelease: "6.17.0-1008-nvidia\n"
  /proc/driver/nvidia/version: |
    NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.95.05  Release Build  (dvs-builder@host)
    GCC version:  gcc version 13.3.0 (Ubuntu 13.3.0-6ubuntu2~24.04.1)
nodes:
  /dev/nvidia0: [195, 0]
  /dev/nvidiactl: [195, 255]
nvidia-smi:
  path: /usr/bin/nvidia-smi
  gpus:
    - index: 0
      uuid: GPU-c48d20e7-19b3-6a5f-d702-83f1b9e64a0c
      name: NVIDIA GB10
      driver_version: 580.95.05
      memory.total: "[N/A]"
      utilization.gpu: 96
