// The diffraction system's public header: pixels, derivatives and likelihoods of shots. See docs/simulate.md.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/diffraction/conversion.hpp"
#include "runtime/diffraction/model.hpp"
#include "runtime/diffraction/parameters.hpp"
#include "runtime/diffraction/sampling.hpp"
#include "runtime/diffraction/tables.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/future.hpp"
#include "runtime/engine/item.hpp"
#include "runtime/engine/transfer.hpp"

namespace ewald::diffraction {

/// One exposure. Copies share the large tables, so a stream of shots is made by copying one and changing what differs.
struct Shot {
  Beam beam;
  Crystal crystal;
  std::optional<Mosaic> mosaic;
  std::optional<Rotation> rotation;
  std::optional<Diffuse> diffuse;
  Detector detector;
  StructureFactors structure_factors;
  PixelSelection pixels;
  Observations observations;

  std::size_t pixel_count() const;
};

/// What to compute. With observations, the likelihood and its derivative for each parameter come too.
struct Request {
  bool image = true;
  std::vector<Parameter> parameters;
  bool derivative_images = true;  // If not, the parameters serve only the likelihood.
  bool curvatures = false;
  bool means = false;
  double mean_floor_photons = 1e-3;
  bool solid_angle_polarization = false;
  bool scale_gradient = false;
  bool scale_hessian = false;
  bool general_path_only = false;  // Evaluates every step by itself and skips none above exp(−70): slow, for checks.
  /// For Likelihood::by_log_scale. It needs Gaussian peaks without heavy atoms or haloes, and no derivative images.
  bool log_scale_derivative = false;
};

struct Likelihood {
  double target = 0;
  std::vector<std::vector<double>> derivatives;  // For each parameter one number, or one for each panel.
  Array<double> scale_gradient;                  // [channel][row]
  Array<double> scale_hessian;
  double by_log_scale = 0;  // The derivative by the logarithm of the crystal's scale.
};

/// Pinned arrays with one row for each pixel. What was not asked for is empty.
struct Result {
  Array<double> image;
  Array<double> derivatives;  // A column for each parameter.
  Array<double> curvatures;   // A column for each parameter that has one.
  Array<double> means;        // Four columns: wavelength, h, k and l.
  Array<double> solid_angle_polarization;
  std::optional<Likelihood> likelihood;
};

/// Throws InputError, naming the key, for a shot that cannot be computed as asked.
void validate(const Shot& shot, const Request& request = {});
/// The same for boxes that are not yet a PixelSelection, which takes memory for each of their pixels.
void validate(std::span<const Shoebox> boxes, const Detector& detector);

/// The most that the shot's cell allows.
double max_divergence_mrad(const Shot& shot);

/// The crystal's `scale` at which it scatters as this volume of its cells does, whatever the shape of its peaks. The
/// shot needs no tables. Throws as validate does.
double scale_of_volume(const Shot& shot, double volume_um3);

/// What stands in for a shot's tables before there is an engine to make them.
struct TableSizes {
  std::optional<std::size_t> listed_pixels{};
  int heavy_atoms = 0;
};
/// Roughly what one core takes for a shot that has no tables yet. Throws as validate does.
double core_seconds(Shot shot, const Request& request, const TableSizes& sizes);

/// A shot that is validated and planned, which is most of the host's work on it. That uses no engine, so a stream can
/// have other threads or host tasks do it ahead.
class PlannedShot {
 public:
  explicit PlannedShot(Shot shot, Request request = {});

  struct State;
  const std::shared_ptr<const State>& state() const { return state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Submits shots. It remembers the latest beam, crystal and detector, and sends again only those that changed. Every
/// function is thread-safe, validates its shot, and returns without waiting for the result.
class Simulator {
 public:
  explicit Simulator(Engine& engine);

  /// Call the future's get() while the engine lives: a shot whose pixels see very many reflections runs again then.
  Future<Result> submit(const PlannedShot& planned);
  Future<Result> submit(const Shot& shot, const Request& request = {}) { return submit(PlannedShot(shot, request)); }

  /// Writes the image into the caller's own memory, on the host or on one of the engine's GPUs, which is lent until the
  /// future is ready. T is double or float.
  template <class T>
  Future<void> submit_image(const Shot& shot, const Strided<T>& image) {
    Item item(*engine_);
    scatter(item, add_image(item, shot), image);
    return item.finish();
  }

  /// Adds one task to the caller's item. Its image stays where it was made, for later codelets to read.
  Buffer<double> add_image(Item& item, const Shot& shot);

 private:
  struct Latest;
  Engine* engine_;
  std::shared_ptr<Latest> latest_;
};

/// One term of a pixel's sum: term = normalisation × weight × polarization × solid_angle × absorbed × scale_factor ×
/// (squared_amplitude × lattice + diffuse).
struct ExplainedStep {
  int subpixel_fast, subpixel_slow, layer, source, angle, block;
  double wavelength;
  Vec3 index;
  double normalisation, weight, polarization, solid_angle, absorbed, scale_factor, squared_amplitude, lattice, diffuse;
  double term;
};

/// Calls `visit` for each step of one pixel, other than those past the resolution limit or with Λ below exp(−70) of the
/// peak and no diffuse term. Runs on the calling thread.
void explain(const Shot& shot, int panel, int fast, int slow, const std::function<void(const ExplainedStep&)>& visit);

}  // namespace ewald::diffraction
