ewald_test(diffraction SOURCES graph_test.cpp nodes_test.cpp properties_test.cpp sampling_test.cpp
  PRIVATE ewald_diffraction_reference)
ewald_test(conversion SOURCES conversion_test.cpp PRIVATE ewald_diffraction ewald_expt)
ewald_test(diffraction-backward SOURCES backward_test.cpp PRIVATE ewald_diffraction_reference)
