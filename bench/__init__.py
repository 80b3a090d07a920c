"""The benchmarks. scripts/bench runs them in a sandbox, with the server's programs on PATH."""
