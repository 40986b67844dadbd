ewald_library(ewald_bragg
  SOURCES detector_tables.cpp frame.cpp frame_checks.cpp frame_reads.cpp geometry_tables.cpp integrator.cpp
          pixel_maps.cpp steps.cpp stream.cpp tabulate.cpp

          survey/background.cpp survey/rings.cpp survey/shadows.cpp survey/survey.cpp

          spots/chains.cpp

          index/autoindex.cpp index/lattice_search.cpp index/lattice_vectors.cpp index/sweep_lattice.cpp
          index/indexer.cpp index/sublattice.cpp index/sweep_indexing.cpp

          geometry/detector_refinement.cpp geometry/equations.cpp geometry/header_search.cpp geometry/parameters.cpp
          geometry/refinement.cpp geometry/rigid_motion.cpp geometry/slip.cpp geometry/scan_search.cpp

          integrate/early_plan.cpp integrate/mosaicity.cpp integrate/overlaps.cpp integrate/sweep.cpp
          integrate/sweep_prediction.cpp

          scale/amplitudes.cpp scale/dark_frames.cpp scale/intensity_statistics.cpp
          scale/error_model.cpp scale/faulty_frames.cpp scale/fit_deficit.cpp scale/flux.cpp scale/merge.cpp
          scale/merging_statistics.cpp scale/residuals.cpp scale/sorted_terms.cpp scale/still_model.cpp
          scale/sweep_fit.cpp scale/sweep_model.cpp scale/unique_reflections.cpp

          symmetry/absences.cpp symmetry/ambiguity.cpp symmetry/bravais.cpp symmetry/crystal_sorting.cpp
          symmetry/equivalents.cpp symmetry/free_flags.cpp symmetry/laue_group.cpp symmetry/operation_scores.cpp
          symmetry/settings.cpp
  PUBLIC ewald_bragg_codelets ewald_engine ewald_model PRIVATE Eigen3::Eigen fmt::fmt)
