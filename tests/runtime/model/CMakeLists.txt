ewald_test(model SOURCES model_test.cpp PRIVATE ewald_model)
