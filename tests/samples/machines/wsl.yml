---
files:
  /proc/sys/kernel/osrelease: "6.6.87.2-microsoft-standard-WSL2\n"
nodes:
  /dev/dxg: [10, 127]
nvidia-smi:
  path: /usr/lib/wsl/lib/nvidia-smi
  gpus:
    - index: 0
      uuid: GPU-90e2b7a1-4c5d-0f83-2b6e-d1a7c3f8e954
      name: NVIDIA GeForce RTX 4090
      driver_version: "576.52"
      memory.total: 24564
      utilization.gpu: 1
