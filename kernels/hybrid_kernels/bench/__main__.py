from hybrid_kernels.bench import main

main(prog="python -m hybrid_kernels.bench")
