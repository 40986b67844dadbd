find_path(EWALD_LBFGSPP_INCLUDE_DIR LBFGS.h REQUIRED)
ewald_library(ewald_refine
  SOURCES amplitudes.cpp assessment.cpp cut_shot.cpp error_model.cpp gaussian_model.cpp
          geometry.cpp information.cpp joint.cpp minimise.cpp modelled_boxes.cpp own_fit.cpp peaks.cpp records.cpp
          reference.cpp residuals.cpp sampled_model.cpp settings.cpp shoeboxes.cpp shot_fit.cpp shot_model.cpp shots.cpp
  PUBLIC ewald_bragg ewald_diffraction
  PRIVATE ewald_refine_codelets fmt::fmt Eigen3::Eigen)
target_include_directories(ewald_refine SYSTEM PRIVATE ${EWALD_LBFGSPP_INCLUDE_DIR})
