ewald_test(refine-codelets SOURCES boxes_test.cpp cut_test.cpp PRIVATE ewald_refine_codelets)
