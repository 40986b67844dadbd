ewald_library(ewald_grid
  SOURCES atoms.cpp basis_tables.cpp collocation.cpp cuts.cpp function.cpp grid.cpp integration.cpp neighbours.cpp
          owners.cpp passes.cpp placement.cpp plan.cpp shells.cpp survey.cpp variables.cpp
  PUBLIC ewald_engine ewald_grid_codelets
  PRIVATE fmt::fmt)

# Which cell holds a centre must not depend on whether the compiler fuses a multiplication and an addition.
# Packing fresh scalars into pairs only makes it wait for their stores.
set_source_files_properties(placement.cpp survey.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-tree-slp-vectorize")
