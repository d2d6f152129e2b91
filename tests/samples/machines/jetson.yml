---
files:
  /sys/firmware/devicetree/base/model: "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super\0"
  /sys/devices/platform/gpu.0/load: "37\n"
  /proc/sys/kernel/osrelease: "5.15.148-tegra\n"
  /etc/nv_tegra_release: |
    # R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64, DATE: Wed Jan  8 01:49:37 UTC 2025
nodes:
  /dev/nvmap: [10, 124]
nvidia-smi:
  path: /usr/sbin/nvidia-smi
  gpus:
    - index: 0
      uuid: "[N/A]"
      name: Orin (nvgpu)
      driver_version: 540.4.0
      memory.total: "[N/A]"
      utilization.gpu: "[N/A]"
