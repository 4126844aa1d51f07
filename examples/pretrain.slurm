#!/usr/bin/env bash
# The paper's point recipe on 4 nodes of 8 GPUs: sbatch examples/pretrain.slurm SHARDS OUTPUT
# Both folders must be on storage that every node sees. Submit the job again to go on.
#SBATCH --job-name=depthcontrast
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# --minutes ends the run cleanly before the time limit. A pre-emption's SIGTERM saves a checkpoint too.
srun torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node 8 \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
  -m training.pretrain --recipe paper_point_1x --data "$1" --output "$2" --minutes 1420
