ewald_test(common-codelets SOURCES common_test.cpp)
