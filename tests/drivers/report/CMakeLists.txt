ewald_test(report SOURCES report_test.cpp PRIVATE ewald_report nlohmann_json::nlohmann_json)
