#!/usr/bin/env bash
# One rank for each GPU of two machines. Submit it again to resume.
#
#   sbatch examples/slurm.sh DATA CHECKPOINTS [flags for fairseq-train]
#
#SBATCH --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=4
#SBATCH --time=24:00:00 --signal=TERM@300 --requeue --open-mode=append
set -euo pipefail

hosts=$(scontrol show hostnames)
export MASTER_ADDR=${hosts%%$'\n'*} MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

trap : TERM # when the job is cancelled or preempted, wait for srun, and so for the checkpoint
srun --kill-on-bad-exit fairseq-train "$1" --user-dir "$(trunsum path)" --task trunsum \
    --arch trunsum_base --bf16 --criterion trunsum_loss --label-smoothing 0.1 \
    --optimizer trunsum_adam --adam-betas '(0.9, 0.98)' --clip-norm 1 \
    --lr 1e-3 --lr-scheduler inverse_sqrt --warmup-updates 2000 \
    --max-tokens 16384 --max-update 100000 --log-format simple \
    --save-dir "$2" --save-interval-updates 2000 --keep-interval-updates 2 --no-epoch-checkpoints \
    "${@:3}"
