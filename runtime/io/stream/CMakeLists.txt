ewald_library(ewald_stream
  SOURCES cbor_items.cpp faults.cpp followed_files.cpp line_log.cpp messages.cpp player.cpp received_series.cpp
          receiver.cpp recording.cpp series_assembler.cpp zeromq.cpp
  PUBLIC ewald_frame_list PRIVATE ewald_nxmx_output fmt::fmt PkgConfig::cbor ${CMAKE_DL_LIBS})
target_include_directories(ewald_stream SYSTEM PRIVATE ${EWALD_ZMQ_INCLUDE_DIR})
set_source_files_properties(zeromq.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_LIBZMQ="${EWALD_LIBZMQ}")
