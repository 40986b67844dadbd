// Between an Experiment and the diffraction model's Shot.
#pragma once

#include "runtime/diffraction/model.hpp"

namespace ewald::model {
struct Beam;
struct Crystal;
struct Detector;
struct Experiment;
class SpaceGroup;
}  // namespace ewald::model

namespace ewald::diffraction {

struct Shot;

/// Its beam, crystal and detector, at the spindle angle 0. With `mosaic_blocks`, a crystal that has a mosaic spread
/// gets so many. An experiment with a spot model gives that instead, in a fluence of 1 and without its B factor. Throws
/// as detector_of does.
Shot shot_of(const model::Experiment& experiment, int mosaic_blocks = 0);

/// The reverse, as a still: the mean wavelength, the conventional cell with its misset, the geometric mean of
/// a domain's edges,
/// and the panels where they have been moved.
model::Experiment experiment_of(const Shot& shot, const model::SpaceGroup& space_group);

Beam beam_of(const model::Beam& beam);

/// Its ncells is zero unless DIALS refined a domain size.
Crystal crystal_of(const model::Crystal& crystal);

/// Throws InputError if the pixels are not square, or the panels differ in size or sensor.
Detector detector_of(const model::Detector& detector);

/// With so many layers if the detector has parallax, each sampled at the mean depth at which it absorbs.
Detector layered_detector(const model::Detector& detector, int layers);

/// A "gauss_star" peak of domains that are L Å across has the variance 1 / (this L²) in each direction.
inline constexpr double round_peak_precision = 7.6;

/// Of the photons that a layer absorbs, at normal incidence. `mu` is its attenuation coefficient.
double mean_depth(double mu, double thickness);

}  // namespace ewald::diffraction
