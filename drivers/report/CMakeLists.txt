foreach(asset frame_view.js page.css timeline.js)
  string(MAKE_C_IDENTIFIER ${asset} name)
  file(READ ${asset} content)
  file(CONFIGURE OUTPUT ${asset}.inc CONTENT "constexpr char @name@[] = R\"asset(@content@)asset\";\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset})
endforeach()

ewald_library(ewald_report SOURCES charts.cpp dependencies.cpp page.cpp text.cpp timeline.cpp PRIVATE fmt::fmt)
target_include_directories(ewald_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
ewald_library(ewald_bragg_html SOURCES html_output.cpp PUBLIC ewald_bragg ewald_expt ewald_output_file ewald_report
  PRIVATE fmt::fmt)
ewald_library(ewald_frame_view SOURCES frame_view.cpp PUBLIC ewald_frame_list ewald_report PRIVATE ewald_png fmt::fmt)
target_include_directories(ewald_frame_view PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
