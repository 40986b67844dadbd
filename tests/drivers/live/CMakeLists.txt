ewald_test(live SOURCES early_plan_test.cpp program_test.cpp reception_test.cpp
  PRIVATE ewald_integration ewald_stream nlohmann_json::nlohmann_json)
add_dependencies(test-live ewald-merge ewald-pipeline ewald-process)
