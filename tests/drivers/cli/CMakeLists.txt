ewald_test(cli
  SOURCES cli_test.cpp clusters_test.cpp faults_test.cpp files_test.cpp replacing_test.cpp
          small_job_test.cpp text_table_test.cpp ../../runtime/engine/probes.cu
  PRIVATE ewald_cli ewald_hdf5 ewald_spelling ewald_text_table nlohmann_json::nlohmann_json)
add_dependencies(test-cli ewald-simulate)
if(EWALD_WITH_CUDA)
  ewald_executable(start-engine SOURCES start_engine.cpp PRIVATE ewald_engine PkgConfig::StarPU)
  add_dependencies(test-cli ewald_hollow_gpus start-engine)
endif()
