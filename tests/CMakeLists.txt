find_package(GTest REQUIRED)

# ewald_test(NAME SOURCES ... PRIVATE libraries) is one GoogleTest program, built as bin/test-NAME.
function(ewald_test name)
  ewald_executable(test-${name} ${ARGN})
  target_link_libraries(test-${name} PRIVATE ewald_test_support)
  target_compile_options(test-${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O1>")  # Compiles in half the time.
  add_test(NAME ${name} COMMAND test-${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()

ewald_add_folders(. codelets runtime drivers)
