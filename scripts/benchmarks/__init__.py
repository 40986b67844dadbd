"""The workloads of scripts/bench. Each system has a module with a function run(bench)."""
