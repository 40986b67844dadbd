ewald_test(engine
  SOURCES data_test.cpp item_test.cpp machine_test.cpp probes.cu
  PRIVATE $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cudart>)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  ewald_executable(bench-engine SOURCES overhead_bench.cpp probes.cu PRIVATE ewald_engine benchmark::benchmark)
endif()
