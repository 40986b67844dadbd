// The public API of the simulated experiment: from atoms through frames to merged data. See docs/pipeline.md.
#pragma once

#include "runtime/pipeline/background.hpp"
#include "runtime/pipeline/beamline.hpp"
#include "runtime/pipeline/comparison.hpp"
#include "runtime/pipeline/experiment.hpp"
#include "runtime/pipeline/harvest.hpp"
#include "runtime/pipeline/readout.hpp"
#include "runtime/pipeline/stream.hpp"
