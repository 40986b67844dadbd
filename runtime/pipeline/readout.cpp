#include "runtime/pipeline/readout.hpp"

#include <cmath>
#include <utility>

#include "codelets/pipeline/encode.hpp"
#include "codelets/pipeline/noise.hpp"
#include "codelets/pipeline/point_spread.hpp"
#include "runtime/model/require.hpp"

namespace ewald::pipeline {
namespace {

constexpr double reach_in_sigmas = 5;
constexpr int further_reach = 2;  // Pixels. A narrow kernel has longer tails than a Gaussian.
static_assert(reach_in_sigmas * Readout::max_spread_px + further_reach <= PointSpread::max_reach);
static_assert(Readout::max_saturation <= Noise::largest_saturation);

/// The discrete Gaussian e^(−t) I_n(t), whose variance is t however narrow it is (Lindeberg, IEEE Trans. PAMI 12, 234,
/// 1990).
Buffer<const double> add_spread(Item& item, const Buffer<const double>& image, double sigma_px, std::size_t stride,
                                int length) {
  PointSpread::Params params{stride, length, static_cast<int>(reach_in_sigmas * sigma_px) + further_reach, {}};
  double total = 0;
  for (int away = 0; away <= params.reach; ++away) {
    params.weights[away] = std::cyl_bessel_i(away, sigma_px * sigma_px);
    total += (away == 0 ? 1 : 2) * params.weights[away];
  }
  for (double& weight : params.weights) weight /= total;
  const Buffer<double> spread = item.engine().temporary<double>(image.size(), "spread");
  item.submit<PointSpread>(params, image, spread);
  return spread;
}

}  // namespace

void Readout::validate(double pixel_size_mm) const {
  model::require_within("readout.seed", seed, 0, INT32_MAX);
  model::require_within("readout.point_spread_um", point_spread_um, 0, 1e3 * max_spread_px * pixel_size_mm);
  model::require_within("readout.read_noise_photons", read_noise_photons, 0, 1000);
  model::require_within("readout.saturation_photons", saturation_photons, 1, max_saturation);
}

void Readout::describe(model::Panel& panel) const {
  constexpr double lowest_in_sigmas = 6;
  panel.trusted_min = 0 - std::ceil(lowest_in_sigmas * read_noise_photons);
  panel.trusted_max = saturation_photons;
  panel.gain = 1;
  panel.pedestal = 0;
}

void add_readout(Item& item, const Readout& readout, model::Panel panel, std::size_t frame, ExpectedFrame expected,
                 const Buffer<std::int32_t>& pixels) {
  readout.validate(std::min(panel.pixel_fast, panel.pixel_slow));
  readout.describe(panel);
  if (const double sigma_mm = 1e-3 * readout.point_spread_um; sigma_mm > 0) {
    const Buffer<const double> rows =
        add_spread(item, expected.diffraction, sigma_mm / panel.pixel_fast, 1, panel.width);
    expected.diffraction = add_spread(item, rows, sigma_mm / panel.pixel_slow, panel.width, panel.height);
  }
  const Noise::Params noise{
      static_cast<std::uint32_t>(readout.seed),      static_cast<std::uint32_t>(frame),
      static_cast<float>(expected.background_scale), static_cast<float>(readout.read_noise_photons),
      static_cast<std::int32_t>(panel.trusted_min),  static_cast<std::int32_t>(panel.trusted_max)};
  item.submit<Noise>(noise, expected.diffraction, expected.background, pixels);
}

EncodedFrame::EncodedFrame(Item& item, const Buffer<const std::int32_t>& pixels)
    : pixels_(pixels.size()),
      slots_(item.engine().array<std::uint8_t>(Encode::slots_for(pixels_) * Encode::slot_bytes)),
      sizes_(item.engine().array<std::uint32_t>(Encode::slots_for(pixels_))) {
  item.submit<Encode>({}, pixels, item.output(slots_, "chunk"), item.output(sizes_, "chunk"));
}

std::vector<std::uint8_t> EncodedFrame::chunk() const { return Encode::join(pixels_, slots_.span(), sizes_.span()); }

}  // namespace ewald::pipeline
