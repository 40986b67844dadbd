ewald_test(engine
  SOURCES data_test.cpp feeders_test.cpp future_test.cpp item_test.cpp machine_test.cpp models_test.cpp
          placement_test.cpp policy_test.cpp probes.cu
  PRIVATE $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cudart>)

add_library(by_item MODULE ${PROJECT_SOURCE_DIR}/docs/examples/by_item.c)  # The manual's own policy.
target_link_libraries(by_item PRIVATE PkgConfig::StarPU)
add_dependencies(test-engine by_item)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  ewald_executable(bench-engine SOURCES overhead_bench.cpp probes.cu PRIVATE ewald_engine benchmark::benchmark)
endif()

ewald_executable(bench-balance SOURCES balance_bench.cpp balance.cu PRIVATE ewald_engine fmt::fmt)
