ewald_test(pipeline-codelets SOURCES codelets_test.cpp PRIVATE ewald_pipeline_codelets PkgConfig::lz4)
