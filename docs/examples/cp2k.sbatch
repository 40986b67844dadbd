#!/usr/bin/env bash
# CP2K with Ewald on two nodes of four GPUs: sbatch docs/examples/cp2k.sbatch water.inp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
set -eu

# Load your site's CP2K here. EWALD is the folder that holds lib/libewald_cp2k.so.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
export EWALD_CP2K_PROOF=$PWD/ewald-$SLURM_JOB_ID
mkdir "$EWALD_CP2K_PROOF"

# Only CP2K gets the preload, not srun. Each rank takes one of its node's GPUs.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  env LD_PRELOAD="$EWALD/lib/libewald_cp2k.so" cp2k.psmp -i "$1" -o "${1%.inp}.out"
cat "$EWALD_CP2K_PROOF"/rank* # This fails if Ewald did no work.
