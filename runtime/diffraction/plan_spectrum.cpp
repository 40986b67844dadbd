#include <algorithm>
#include <set>
#include <tuple>

#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {
namespace {

using Direction = std::tuple<double, double, double>;

Direction direction_of(const BandSource& source) {
  return {source.direction.x, source.direction.y, source.direction.z};
}

std::vector<BandSource> listed_sources(const Beam& beam) {
  double total = 0;
  for (const Source& source : beam.sources) total += source.weight;
  std::vector<BandSource> sources(beam.sources.size());
  for (std::size_t s = 0; s < sources.size(); ++s) {
    const Source& given = beam.sources[s];
    BandSource& source = sources[s];
    source.moments[0] = given.weight / total;
    source.listed_wavelength = given.wavelength;
    source.inverse_wavelength = 1 / (beam.wavelength_offset + beam.wavelength_scale * given.wavelength);
    source.direction = to_vector(unit(given.direction.value_or(beam.direction)));
    source.number = static_cast<std::int64_t>(s);
    for (int j = 0; j < 3; ++j) {
      const std::complex<double> pair = (j == 0 ? given.anomalous : given.anomalous_directions.at(j - 1)).value_or(0);
      source.anomalous[j][0] = pair.real();
      source.anomalous[j][1] = pair.imag();
    }
  }
  return sources;
}

/// Describes sorted sources as one band, and gives each its offsets from the band's centre.
Band make_band(std::span<BandSource> sources, std::size_t first, int channel) {
  const auto differs = [&](const BandSource& source) { return direction_of(source) != direction_of(sources[0]); };
  Band band{.first = static_cast<std::int32_t>(first),
            .count = static_cast<std::int32_t>(sources.size()),
            .channel = channel,
            .is_divergent = std::ranges::any_of(sources, differs) ? 1 : 0,
            .first_node = static_cast<std::int32_t>(first),
            .nodes = static_cast<std::int32_t>(sources.size()),
            .inverse_wavelength = (sources.front().inverse_wavelength + sources.back().inverse_wavelength) / 2,
            .half_width = 0,
            .tilt = 0,
            .direction = sources[0].direction};
  if (band.is_divergent != 0) {
    Vec3 sum;
    for (const BandSource& source : sources) sum = sum + to_vec3(source.direction);
    band.direction = to_vector(sum / band.count);
  }
  for (BandSource& source : sources) {
    const Vec3 tilt = source.inverse_wavelength * (to_vec3(source.direction) - to_vec3(band.direction));
    source.tilt = to_vector(tilt);
    source.offset = source.inverse_wavelength - band.inverse_wavelength;
    complete_weights(source);
    band.half_width = std::max(band.half_width, std::abs(source.offset));
    band.tilt = std::max(band.tilt, length(tilt));
  }
  return band;
}

}  // namespace

void complete_weights(BandSource& source) {
  for (std::size_t k = 1; k < std::size(source.moments); ++k) source.moments[k] = source.moments[k - 1] * source.offset;
  source.weighted_wavelength = source.moments[0] / source.inverse_wavelength;
}

void plan_spectrum(Plan& plan, const Beam& beam, double half_width) {
  std::vector<BandSource> sources = listed_sources(beam);

  // A parallel band costs half as much for each source, which pays if each direction has a spectrum of its own. Only
  // Gaussians can be summed over a divergent band at all, and not their curvatures.
  const Settings& settings = plan.settings;
  const bool needs_parallel = settings.has_band_pass && (!settings.has_dark_steps || settings.has_band_curvatures);
  const bool needs_single = settings.has_band_pass && settings.atoms > 0;
  std::set<Direction> directions;
  for (const BandSource& source : sources) directions.insert(direction_of(source));
  const bool by_direction = needs_parallel || sources.size() >= 8 * directions.size();
  const auto family = [&](const BandSource& source) {
    return std::tuple(beam.sources[source.number].channel, by_direction ? direction_of(source) : Direction{});
  };
  std::ranges::sort(sources, {}, [&](const BandSource& source) {
    return std::tuple(family(source), source.inverse_wavelength, source.number);
  });

  std::vector<Band> bands;
  for (std::size_t first = 0, end = 1; first < sources.size(); first = end++) {
    while (end < sources.size() && !needs_single && family(sources[end]) == family(sources[first]) &&
           sources[end].inverse_wavelength - sources[first].inverse_wavelength <= 2 * half_width) {
      ++end;
    }
    bands.push_back(
        make_band(std::span(sources).subspan(first, end - first), first, std::get<0>(family(sources[first]))));
  }
  plan.settings.bands = static_cast<std::int32_t>(bands.size());
  plan.settings.sections.sources = plan.beam.add(sources);
  plan.settings.sections.bands = plan.beam.add(bands);
}

}  // namespace ewald::diffraction
