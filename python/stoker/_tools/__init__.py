"""The command line, the benchmarks and the self-test. They use Stoker as a program does."""
