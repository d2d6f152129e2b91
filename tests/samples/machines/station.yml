---
files:
  /sys/class/dmi/id/product_name: "Dell Pro Max with Station GB300\n"
  /sys/bus/pci/devices/0000:00:00.0/vendor: "0x10de\n"
  /sys/bus/pci/devices/0000:00:00.0/class: "0x060400\n"
  /sys/bus/pci/devices/0004:01:00.0/vendor: "0x10de\n"
  /sys/bus/pci/devices/0004:01:00.0/device: "0x2c34\n"
  /sys/bus/pci/devices/0004:01:00.0/class: "0x030000\n"
  /sys/bus/pci/devices/0009:06:00.0/vendor: "0x10de\n"
  /sys/bus/pci/devices/0009:06:00.0/device: "0x31c2\n"
  /sys/bus/pci/devices/0009:06:00.0/class: "0x030200\n"
  /proc/sys/kernel/osrelease: "6.17.0-1008-nvidia-64k\n"
  /proc/driver/nvidia/version: |
    NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  610.43.02  Release Build  (dvs-builder@host)
    GCC version:  gcc version 13.3.0 (Ubuntu 13.3.0-6ubuntu2~24.04.1)
  /usr/bin/nvidia-cdi-hook: ""
  /usr/bin/nvidia-container-runtime: ""
  /usr/bin/nvidia-container-runtime-hook: ""
  /usr/lib/aarch64-linux-gnu/libcuda.so.610.43.02: ""
  /etc/cdi/nvidia.yaml: |
    ---
    cdiVersion: 0.5.0
    containerEdits:
      deviceNodes:
      - path: /dev/nvidia-uvm
        major: 510
      - path: /dev/nvidiactl
      env:
      - NVIDIA_VISIBLE_DEVICES=void
      hooks:
      - args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib/aarch64-linux-gnu]
        hookName: createContainer
        path: /usr/bin/nvidia-cdi-hook
      mounts:
      - containerPath: /usr/lib/aarch64-linux-gnu/libcuda.so.610.43.02
        hostPath: /usr/lib/aarch64-linux-gnu/libcuda.so.610.43.02
        options: [ro, nosuid, nodev, bind]
    devices:
    - containerEdits:
        deviceNodes:
        - path: /dev/nvidia0
      name: "0"
    - containerEdits:
        deviceNodes:
        - path: /dev/nvidia1
      name: "1"
    - containerEdits:
        deviceNodes:
        - path: /dev/nvidia1
      name: GPU-7be0c1d4-52a9-3f68-90d1-4c2e8a6b5f17
    - containerEdits:
        deviceNodes:
        - path: /dev/nvidia0
        - path: /dev/nvidia1
      name: all
    kind: nvidia.com/gpu
nodes:
  /dev/nvidia0: [195, 0]
  /dev/nvidia1: [195, 1]
  /dev/nvidiactl: [195, 255]
  /dev/nvidia-uvm: [510, 0]
nvidia-smi:
  path: /usr/bin/nvidia-smi
  gpus:
    - index: 0
      uuid: GPU-1f3a9c20-6d4e-8b71-a5c3-0e9d7f24b688
      name: NVIDIA RTX PRO 4000 Blackwell
      driver_version: 610.43.02
      memory.total: 24467
      utilization.gpu: 3
    - index: 1
      uuid: GPU-7be0c1d4-52a9-3f68-90d1-4c2e8a6b5f17
      name: NVIDIA GB300
      driver_version: 610.43.02
      memory.total: 256703
      utilization.gpu: 0
