// The public API of Bragg integration and merging.
#pragma once

#include "runtime/bragg/detector_refinement.hpp"
#include "runtime/bragg/flux.hpp"
#include "runtime/bragg/integrator.hpp"
#include "runtime/bragg/merge.hpp"
#include "runtime/bragg/merging_statistics.hpp"
#include "runtime/bragg/sweep.hpp"
