// The public API of Bragg integration and merging.
#pragma once

#include "codelets/bragg/frames/decode_rules.hpp"  // For readers that unpack a mask or a few rows themselves.
#include "runtime/bragg/geometry/detector_refinement.hpp"
#include "runtime/bragg/geometry/refinement.hpp"
#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/index/autoindex.hpp"
#include "runtime/bragg/index/sublattice.hpp"
#include "runtime/bragg/integrate/sweep.hpp"
#include "runtime/bragg/integrator.hpp"
#include "runtime/bragg/scale/error_model.hpp"
#include "runtime/bragg/scale/flux.hpp"
#include "runtime/bragg/scale/merge.hpp"
#include "runtime/bragg/scale/merging_statistics.hpp"
#include "runtime/bragg/spots/chains.hpp"
#include "runtime/bragg/steps.hpp"
#include "runtime/bragg/survey/survey.hpp"
#include "runtime/bragg/symmetry/ambiguity.hpp"
#include "runtime/bragg/symmetry/operation_scores.hpp"
#include "runtime/bragg/symmetry/settings.hpp"
#include "runtime/bragg/tabulate.hpp"
