#include "runtime/diffraction/spot_search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/diffraction/checks.hpp"
#include "runtime/model/lattice_shell.hpp"
#include "runtime/model/principal_axes.hpp"

namespace ewald::diffraction {
namespace {

constexpr double rocking_reach = 7;   // In σ. It leaves room for the sphere's tilt between a reflection and its spot.
constexpr double max_sector_deg = 1;  // Over a sector, a reflection's path counts as straight.
constexpr double max_intervals = 1e6, max_candidates = 1e9, max_searched_index = 1e6;

/// Gauss and Legendre's, on [0, 1].
struct QuadratureRule {
  std::size_t count;
  std::array<double, 4> nodes, weights;
  double max_sigmas;  // Over so many σ, it is right to 0.4 % also for a partial 4 σ outside the oscillation.
};
constexpr std::array<QuadratureRule, 3> rules{
    {{1, {0.5}, {1}, 0.05},
     {2, {0.2113248654051871, 0.7886751345948129}, {0.5, 0.5}, 0.5},
     {4,
      {0.0694318442029737, 0.3300094782075719, 0.6699905217924281, 0.9305681557970263},
      {0.1739274225687269, 0.3260725774312731, 0.3260725774312731, 0.1739274225687269},
      2}}};

/// The one line that evenly spaced lines of Gaussian weights stand for, if they are closer than `max_spacing` or many.
std::optional<SpectralLine> as_one_gaussian(std::span<const SpectralLine> lines, double max_spacing) {
  constexpr std::size_t min_lines = 9, many_lines = 100;
  constexpr double tolerance = 0.02;
  if (lines.size() < min_lines) return {};
  SpectralLine whole{lines[0].source, 1, 0, 0, lines[0].channel};
  for (const SpectralLine& line : lines) whole.wavelength += line.weight * line.wavelength;
  for (const SpectralLine& line : lines)
    whole.variance += line.weight * std::pow(line.wavelength - whole.wavelength, 2);
  const double spacing = (lines.back().wavelength - lines[0].wavelength) / static_cast<double>(lines.size() - 1);
  if (std::abs(spacing) > max_spacing && lines.size() < many_lines) return {};
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const SpectralLine& line = lines[i];
    const double density = std::exp(-std::pow(line.wavelength - whole.wavelength, 2) / (2 * whole.variance)) /
                           std::sqrt(2 * pi * whole.variance);
    const bool fits =
        std::abs((line.wavelength - lines[0].wavelength) / spacing - static_cast<double>(i)) < tolerance &&
        std::abs(line.weight / (density * std::abs(spacing)) - 1) < tolerance;
    if (!fits || line.channel != whole.channel || to_vec3(line.source->direction) != to_vec3(whole.source->direction))
      return {};
  }
  return whole;
}

class ReflectionSearch {
 public:
  ReflectionSearch(const Shot& shot, const Scene& scene, const SpotCrystal<Dual>& crystal, double scattering)
      : scene_(scene),
        beam_(shot.beam),
        spin_(shot.rotation.value_or(Rotation{})),
        axis_(unit(spin_.axis)),
        rays_(scene, scene.pass[0], crystal),
        reciprocal_(values_of(crystal.reciprocal)),
        sectors_(spin_.steps > 0 ? spin_.steps : std::max(1.0, std::ceil(std::abs(spin_.range_deg) / max_sector_deg))),
        width_(spin_.steps > 0 ? 0 : degree * spin_.range_deg / sectors_) {
    const Vec3 peak = model::principal_axes(values_of(crystal.peak_covariance)).values;
    list_lines(std::sqrt(peak.x));
    double angular_variance = 0, wavenumber = 0, beam_reach = 0;
    const Vec3 s0 = to_vec3(scene.beam) / beam_.mean_wavelength();
    for (const SpectralLine& line : lines_) {
      angular_variance = std::max(angular_variance, spectral_variance_of(line));
      wavenumber = std::max(wavenumber, length(incident_of(line)));
      beam_reach = std::max(beam_reach, length(incident_of(line) - s0));
    }
    angular_variance += model::principal_axes(values_of(crystal.mosaic_covariance)).values.z;
    double on_detector = scattering * wavenumber + beam_reach;
    if (scene.d_min > 0) on_detector = std::min(on_detector, 1 / scene.d_min);
    max_excitation_ = rocking_reach * std::sqrt(peak.z + angular_variance * on_detector * on_detector);

    // |q + s0|² − |s0|² is linear in s0, which bounds it for every line and angle.
    const double q_max = on_detector + max_excitation_;
    const double excess = max_excitation_ * (2 * wavenumber + max_excitation_) +
                          2 * q_max * (beam_reach + wavenumber * std::abs(width_) / 2);
    shell_ = {reciprocal_, s0, std::sqrt(std::max(dot(s0, s0) - excess, 0.0)), std::sqrt(dot(s0, s0) + excess), q_max};
    refuse_too_many();
  }

  void run(const VisitSteps& visit) {
    for (int sector = 0; sector < sectors_; ++sector) {
      middle_ = degree * (spin_.start_deg + (sector + 0.5) * spin_.range_deg / sectors_);
      to_crystal_ = rotation(-middle_ * axis_);
      model::LatticeShell shell = shell_;
      shell.s0 = to_crystal_ * shell_.s0;
      shell.each_index([&](const Miller& hkl) {
        const Vector<std::int32_t> index{hkl[0], hkl[1], hkl[2]};
        if (scene_.square[scalar::row_at(scene_, index)] == 0 && scene_.atoms == 0 && !scene_.has_structure_derivative)
          return;
        steps_.clear();
        const Vec3 q = reciprocal_ * Vec3{1.0 * index.x, 1.0 * index.y, 1.0 * index.z};
        for (const SpectralLine& line : lines_) add_steps(q, line);
        if (!steps_.empty()) visit(index, steps_);
      });
    }
  }

 private:
  double wavelength_of(const SpectralLine& line) const {
    return beam_.wavelength_offset + beam_.wavelength_scale * line.wavelength;
  }
  Vec3 incident_of(const SpectralLine& line) const { return to_vec3(line.source->direction) / wavelength_of(line); }
  double spectral_variance_of(const SpectralLine& line) const {
    return line.variance * std::pow(beam_.wavelength_scale / wavelength_of(line), 2);
  }

  void list_lines(double narrowest) {
    constexpr double unresolved_sigmas = 1.5;  // Peaks so far apart add up smoothly, to 3e-4.
    for (const BandSource& source : std::span(scene_.source, beam_.sources.size())) {
      if (source.moments[0] > 0)
        lines_.push_back(
            {&source, source.moments[0], source.listed_wavelength, 0, beam_.sources[source.number].channel});
    }
    if (scene_.atoms > 0) return;  // Each source has its own W.
    const double max_spacing =
        unresolved_sigmas * narrowest * std::pow(beam_.mean_wavelength(), 2) / std::abs(beam_.wavelength_scale);
    if (const std::optional<SpectralLine> whole = as_one_gaussian(lines_, max_spacing)) lines_ = {*whole};
  }

  void refuse_too_many() const {
    const double thickness = std::min(shell_.outer_radius - shell_.inner_radius, 2 * shell_.q_max);
    const double in_shell = pi * shell_.q_max * shell_.q_max * thickness / std::abs(determinant(reciprocal_));
    const double rows = (2 * shell_.max_index(0) + 1) * (2 * shell_.max_index(1) + 1);
    const double candidates = sectors_ * (rows + in_shell * static_cast<double>(lines_.size()));
    if (candidates < max_candidates && shell_.max_index(2) < max_searched_index) return;
    refuse("mosaic", fmt::format("a continuous one needs a look at {:.1e} reflections, lines and angles here, past the "
                                 "limit of {:.0e}; give d_min_A, or state the blocks",
                                 candidates, max_candidates));
  }

  void add_steps(Vec3 q, const SpectralLine& line) {
    const Vec3 incident = to_crystal_ * incident_of(line), scattered = incident + q, motion = width_ * cross(axis_, q);
    const double excitation = length(scattered) - length(incident);
    if (std::abs(excitation) > max_excitation_ + length(motion)) return;
    const Vec3 normal = unit(scattered);
    const Mat3 covariance = to_mat3(rays_.covariance_at(to_vector(q), spectral_variance_of(line)));
    const double bow =
        length(motion) * std::abs(width_) / 2;  // At least how far the true path leaves the straight one.
    const double reach = rocking_reach * std::sqrt(dot(normal, covariance * normal)) + bow;
    const double rate = dot(motion, normal);
    if (std::abs(excitation) > reach + std::abs(rate) / 2) return;
    if (width_ == 0) return steps_.push_back({&line, to_matrix(to_crystal_), 1 / sectors_});

    const double sigmas = std::sqrt(dot(motion, inverse(covariance) * motion));
    const QuadratureRule& rule = *std::find_if(rules.begin(), rules.end() - 1,
                                               [&](const QuadratureRule& one) { return sigmas <= one.max_sigmas; });
    const double intervals = std::fmin(std::fmax(std::ceil(sigmas / rule.max_sigmas), 1), max_intervals);
    // Counted in intervals: where the reflection meets the sphere, and how long it is near.
    const double meets = intervals * (0.5 - excitation / rate), half = intervals * reach / std::abs(rate);
    const double end = std::fmin(meets + half, intervals);
    for (double interval = std::fmax(std::floor(meets - half), 0); interval < end; ++interval) {
      for (std::size_t i = 0; i < rule.count; ++i) {
        const double angle = middle_ + width_ * ((interval + rule.nodes.at(i)) / intervals - 0.5);
        steps_.push_back({&line, to_matrix(rotation(-angle * axis_)), rule.weights.at(i) / (intervals * sectors_)});
      }
    }
  }

  const Scene& scene_;
  const Beam& beam_;
  Rotation spin_;
  Vec3 axis_;
  SpotRays<double> rays_;
  Mat3 reciprocal_;
  double sectors_;
  double width_;  // Of a sector, in radians. It is 0 for a stated step, which is sampled in its middle.
  std::vector<SpectralLine> lines_;
  double max_excitation_;
  model::LatticeShell shell_;

  double middle_ = 0;  // These two are the present sector's.
  Mat3 to_crystal_;
  std::vector<SpotStep> steps_;
};

}  // namespace

void each_reflection(const Shot& shot, const Scene& scene, const SpotCrystal<Dual>& crystal, double scattering,
                     const VisitSteps& visit) {
  ReflectionSearch(shot, scene, crystal, scattering).run(visit);
}

}  // namespace ewald::diffraction
