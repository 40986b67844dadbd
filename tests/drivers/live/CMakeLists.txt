ewald_test(live SOURCES program_test.cpp reception_test.cpp PRIVATE ewald_stream nlohmann_json::nlohmann_json)
add_dependencies(test-live ewald-merge ewald-pipeline ewald-process)
