ewald_library(ewald_refine_testing SOURCES errors.cpp PUBLIC ewald_model)
ewald_test(refine SOURCES checkpoint_test.cpp gaussian_test.cpp refine_test.cpp
  PRIVATE ewald_refine_checkpoint ewald_pipeline ewald_refine ewald_refine_testing)
