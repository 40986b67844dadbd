// The crystal's matrices are built on jets, once for each parameter. The general path reads those jets as they are; the
// band path gets each derivative as a combination of its basis sums.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/dual_matrix.hpp"
#include "runtime/diffraction/parameter_table.hpp"
#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {
namespace {

using namespace scalar;

Vector<Dual> seeded(Vec3 values, const ParameterTraits& by, int first_bit) {
  return {
      {values.x, by.rate(first_bit), 0}, {values.y, by.rate(first_bit + 1), 0}, {values.z, by.rate(first_bit + 2), 0}};
}

/// The crystal as a function of one parameter.
struct Lattice {
  DualMatrix cell;      // B
  DualMatrix to_index;  // (Rxyz U B)ᵀ
  DualMatrix shape;     // L
  Dual peak;
};

DualMatrix working_cell(const Crystal& crystal, const ParameterTraits& by) {
  const auto& cell = crystal.unit_cell;
  const Vector<Dual> edge = seeded({cell[0], cell[1], cell[2]}, by, input_bit::edges);
  const Vector<Dual> half_turns = scaled(seeded({cell[3], cell[4], cell[5]}, by, input_bit::angles), 1.0 / 180);
  Vector<Dual> sine{};
  Vector<Dual> cosine{};
  sin_cos_pi(half_turns.x, sine.x, cosine.x);
  sin_cos_pi(half_turns.y, sine.y, cosine.y);
  sin_cos_pi(half_turns.z, sine.z, cosine.z);
  const Dual y = (cosine.x - cosine.y * cosine.z) * inverse(sine.z);
  const DualMatrix conventional{{edge.x, edge.y * cosine.z, edge.z * cosine.y},
                                {{}, edge.y * sine.z, edge.z * y},
                                {{}, {}, edge.z * power(1.0 - cosine.y * cosine.y - y * y, 0.5)}};
  return product(conventional, constant(transposed(crystal.basis_change)));
}

/// A tilted ray shifts q by the same vector at every pixel, so divergence convolves a Gaussian peak with a Gaussian
/// across the beam. Its axes are taken where they lie in the crystal halfway through the oscillation.
void widen_by_divergence(Lattice& lattice, const Shot& shot, const ParameterTraits& by) {
  const Beam& beam = shot.beam;
  const Rotation spin = shot.rotation.value_or(Rotation{});
  const Mat3 back = rotation(-degree * (spin.start_deg + spin.range_deg / 2) * unit(spin.axis));
  const Vec3 magnetic = unit(cross(beam.polarization_axis, beam.direction));
  const std::array axes{cross(unit(beam.direction), magnetic), magnetic};
  const Beam listed{.sources = beam.sources};
  const Dual wavelength{beam.mean_wavelength(),
                        by.rate(input_bit::wavelength) + by.rate(input_bit::wavelength + 1) * listed.mean_wavelength(),
                        0};
  for (int j = 0; j < 2; ++j) {
    const Dual tilt{beam.divergence_mrad.at(j), by.rate(input_bit::divergence + j), 0};
    const Dual width = tilt * inverse(wavelength) * (1e-3 * std::sqrt(twice_ln2));
    // The covariance of v becomes 1 + u uᵀ times its own, and the inverse root of that is 1 − u uᵀ / (r + r²).
    const Vector<Dual> u = scaled(apply(product(lattice.shape, lattice.to_index), to_vector(back * axes.at(j))), width);
    const Dual r = power(1.0 + dot(u, u), 0.5);
    const Vector<Dual> row = scaled(apply_transposed(lattice.shape, u), inverse(r + r * r));
    lattice.shape = {lattice.shape.x - scaled(row, u.x), lattice.shape.y - scaled(row, u.y),
                     lattice.shape.z - scaled(row, u.z)};
    lattice.peak = lattice.peak * inverse(r);
  }
}

bool diverges(const Beam& beam) { return beam.divergence_mrad != std::array<double, 2>{}; }

Lattice lattice_of(const Shot& shot, const ParameterTraits& by) {
  const Crystal& crystal = shot.crystal;
  Lattice lattice{};
  lattice.cell = working_cell(crystal, by);
  const Vector<Dual> misset = seeded(crystal.misset_deg, by, input_bit::misset);
  const DualMatrix turn = product(product(turn_about({1, 0, 0}, misset.x), turn_about({0, 1, 0}, misset.y)),
                                  product(turn_about({0, 0, 1}, misset.z), constant(crystal.orientation)));
  lattice.to_index = transpose(product(turn, lattice.cell));

  const Vector<Dual> n = seeded(crystal.ncells, by, input_bit::ncells);
  const Vector<Dual> off = seeded(crystal.ncells_def, by, input_bit::ncells_def);
  const DualMatrix size{{n.x, off.x, off.z}, {off.x, n.y, off.y}, {off.z, off.y, n.z}};
  const Dual cells = determinant_of(size);
  lattice.peak = crystal.ncells_prefactor ? cells * cells : Dual{1, 0, 0};
  const auto root_of = [&](double kappa) {
    return Dual{std::sqrt(kappa * crystal.sharpness / std::numbers::ln2), 0, 0};
  };
  switch (crystal.shape) {
    case Shape::gauss: lattice.shape = times(size, root_of(2 / 0.63)); break;
    case Shape::gauss_star:
      lattice.shape =
          times(inverse_transpose(lattice.cell), root_of(3.8) * power(determinant_of(lattice.cell) * cells, 1.0 / 3));
      break;
    case Shape::square: lattice.shape = size; break;
  }
  if (diverges(shot.beam)) widen_by_divergence(lattice, shot, by);
  return lattice;
}

/// The block's angle in degrees.
Dual angle_of(const MosaicBlock& block, const Vector<Dual>& spread) {
  const Vec3 axis = unit(block.axis);
  const Vector<Dual> ratio{axis.x * inverse(spread.x), axis.y * inverse(spread.y), axis.z * inverse(spread.z)};
  return block.deviate * inverse_sqrt(dot(ratio, ratio));
}

std::vector<DualMatrix> mosaic_blocks(const Shot& shot, const Lattice& lattice, const ParameterTraits& by) {
  if (!shot.mosaic) return {lattice.to_index};
  const Vector<Dual> spread = seeded(shot.mosaic->spread_deg, by, input_bit::spread);
  std::vector<DualMatrix> blocks;
  blocks.reserve(shot.mosaic->blocks.size());
  for (const MosaicBlock& block : shot.mosaic->blocks) {
    blocks.push_back(product(lattice.to_index, turn_about(unit(block.axis), -angle_of(block, spread))));
  }
  return blocks;
}

SpotCrystal<Dual> spot_crystal_of(const Shot& shot, const Lattice& lattice, const ParameterTraits& by) {
  const DualMatrix from_peak = inverse_transpose(product(lattice.shape, lattice.to_index));
  const Mosaic mosaic = shot.mosaic.value_or(Mosaic{});
  const Vector<Dual> spread = seeded(mosaic.spread_deg, by, input_bit::spread);
  DualMatrix turns{};
  for (const MosaicBlock& block : mosaic.blocks) {
    const Vector<Dual> turn = scaled(to_vector(unit(block.axis)), angle_of(block, spread) * degree);
    turns = {turns.x + scaled(turn, turn.x), turns.y + scaled(turn, turn.y), turns.z + scaled(turn, turn.z)};
  }
  return {.reciprocal = transpose(inverse_transpose(lattice.to_index)),
          .peak_covariance = times(product(transpose(from_peak), from_peak), {1 / twice_ln2, 0, 0}),
          .mosaic_covariance = times(turns, {1.0 / static_cast<double>(mosaic.blocks.size()), 0, 0}),
          .peak_volume = lattice.peak * determinant_of(from_peak) * std::pow(pi / std::numbers::ln2, 1.5)};
}

/// A Peak as a function of one parameter.
struct MovingPeak {
  DualMatrix shape;
  Dual height;
  Symmetric<Dual> displacement{};
};

MovingPeak bragg_peak(const Crystal& crystal, const Lattice& lattice) {
  if (crystal.shape == Shape::square) return {constant(Mat3{}), {1, 0, 0}};
  return {lattice.shape, lattice.peak};
}

/// One for each diffuse operation.
std::vector<MovingPeak> halo_peaks(const Shot& shot, const Diffuse& diffuse, const Lattice& lattice,
                                   const ParameterTraits& by) {
  const Vector<Dual> gamma = seeded(diffuse.gamma, by, input_bit::gamma);
  const DualMatrix to_axes = product(constant(diffuse.principal_axes), inverse_transpose(lattice.cell));
  const DualMatrix lengths = diagonal(scaled(gamma, 2 * pi));
  const DualMatrix width = diffuse.gamma_in_cells ? lengths : product(lengths, to_axes);
  const DualMatrix displacement =
      product(diagonal(scaled(seeded(diffuse.sigma, by, input_bit::sigma), 2 * pi)), to_axes);
  if (dot(values_of(width), values_of(width)) > 1e13) {
    refuse(diffuse.gamma_in_cells ? "diffuse.gamma_cells" : "diffuse.gamma_A", "past the limit of about 300000 cells");
  }

  const std::vector<Mat3>& operations =
      diffuse.operations.empty() ? shot.structure_factors.state()->operations : diffuse.operations;
  Dual height = gamma.x * gamma.y * gamma.z * (diffuse.scale * 8 * pi / operations.size());
  if (diffuse.gamma_in_cells) height = height * determinant_of(lattice.cell);

  std::vector<MovingPeak> peaks;
  peaks.reserve(operations.size());
  for (const Mat3& operation : operations) {
    peaks.push_back({product(width, constant(operation)), height, gram(product(displacement, constant(operation)))});
  }
  return peaks;
}

Halo halo_of(const MovingPeak& peak) { return {gram(peak.shape), peak.displacement, peak.height}; }

bool are_twins(const Halo& a, const Halo& b) {
  return equal_to_rounding(a.width, b.width) && equal_to_rounding(a.displacement, b.displacement);
}

void add_haloes(std::vector<Halo>& haloes, const std::vector<MovingPeak>& peaks) {
  const std::size_t first = haloes.size();
  for (const MovingPeak& peak : peaks) {
    const Halo halo = halo_of(peak);
    const auto twin =
        std::find_if(haloes.begin() + first, haloes.end(), [&](const Halo& other) { return are_twins(halo, other); });
    if (twin == haloes.end()) {
      haloes.push_back(halo);
    } else {
      twin->height = twin->height + halo.height;
    }
  }
}

/// The general path's tables.
struct Passes {
  /// To the kernels, each mosaic block at each offset within a sector of the oscillation is a block.
  void add_blocks(const Shot& shot, const std::vector<DualMatrix>& mosaic) {
    for (const double offset : offsets_deg) {
      const DualMatrix back = constant(rotation(-degree * offset * unit(shot.rotation.value_or(Rotation{}).axis)));
      for (const DualMatrix& block : mosaic) blocks.push_back(offset == 0 ? block : product(block, back));
    }
  }

  void add(const Shot& shot, const Lattice& lattice, const ParameterTraits& by, int derivative, int curvature) {
    const bool moves_cell = by.moves_any(input_bit::edges) || by.moves_any(input_bit::angles);
    const bool moves_shape = diverges(shot.beam) || by.moves_any(input_bit::ncells) ||
                             by.moves_any(input_bit::ncells_def) ||
                             (moves_cell && shot.crystal.shape == Shape::gauss_star);
    Pass pass{.shape = lattice.shape,
              .peak = lattice.peak,
              .wavelength_offset = {shot.beam.wavelength_offset, by.rate(input_bit::wavelength), 0},
              .wavelength_scale = {shot.beam.wavelength_scale, by.rate(input_bit::wavelength + 1), 0},
              .motion = by.motion,
              .axis = by.axis,
              .first_block = static_cast<std::int32_t>(blocks.size()),
              .first_halo = static_cast<std::int32_t>(haloes.size()),
              .halos = 0,
              .derivative = derivative,
              .curvature = curvature,
              .moves_shape = moves_shape ? 1 : 0};
    if (has_spot_pass) {
      spot_crystals.push_back(spot_crystal_of(shot, lattice, by));
    } else {
      add_blocks(shot, mosaic_blocks(shot, lattice, by));
    }
    if (shot.diffuse) add_haloes(haloes, halo_peaks(shot, *shot.diffuse, lattice, by));
    pass.halos = static_cast<std::int32_t>(haloes.size()) - pass.first_halo;
    passes.push_back(pass);
  }

  /// Puts the latest pass in the form that the band path's curvatures take.
  void refer_to_peak() {
    Pass& pass = passes.back();
    for (DualMatrix& block : std::span(blocks).subspan(pass.first_block)) block = product(pass.shape, block);
    pass.peak = pass.peak * (1 / pass.peak.value);
  }

  std::span<const double> offsets_deg;
  bool has_spot_pass;
  std::vector<Pass> passes{};
  std::vector<SpotCrystal<Dual>> spot_crystals{};
  std::vector<DualMatrix> blocks{};
  std::vector<Halo> haloes{};
};

Combination combination_of(const MovingPeak& peak, const Lattice& lattice, const Beam& beam,
                           const ParameterTraits& by) {
  const Mat3 shape = values_of(peak.shape);
  const Mat3 from_peak = inverse(shape);
  // v′ = by_index × (L H) + by_offset × v. A longer wavelength shrinks H by λ′/λ = (1 − offset/λ) / scale.
  Mat3 by_index = shape * slopes_of(lattice.to_index) * inverse(values_of(lattice.to_index)) * from_peak;
  const Mat3 by_offset = slopes_of(peak.shape) * from_peak;
  double by_wavelength = by.rate(input_bit::wavelength);
  double by_log_wavelength = 0;
  if (by.rate(input_bit::wavelength + 1) != 0) {
    by_index = (-1 / beam.wavelength_scale) * Mat3{};
    by_log_wavelength = 1 / beam.wavelength_scale;
    by_wavelength = -beam.wavelength_offset / beam.wavelength_scale;
  }

  Combination combination{};
  double* const weights = combination.weights;
  weights[basis::image] = peak.height.value != 0 ? peak.height.first / peak.height.value : 0;
  for (int i = 0; i < 3; ++i) {
    const int next = (i + 1) % 3;
    for (int j = 0; j < 3; ++j) weights[basis::offset_by_index + 3 * i + j] = -twice_ln2 * by_index.row[i][j];
    weights[basis::offset_by_offset + i] = -twice_ln2 * by_offset.row[i][i];
    weights[basis::offset_by_offset + 3 + i] = -twice_ln2 * (by_offset.row[i][next] + by_offset.row[next][i]);
    weights[basis::mosaic + i] = -twice_ln2 * by.rate(input_bit::spread + i);
  }
  const Symmetric<Dual>& x = peak.displacement;
  std::ranges::copy(std::array{x.xx.first, x.yy.first, x.zz.first, 2 * x.xy.first, 2 * x.yz.first, 2 * x.xz.first},
                    weights + basis::displacement);
  weights[basis::wavelength] = twice_ln2 * by_wavelength;
  if (by.motion == Motion::amplitude || by.motion == Motion::intensity) weights[basis::structure] = 1;
  weights[basis::damping] = by_log_wavelength;
  if (by.motion == Motion::anomalous) weights[basis::anomalous + by.axis] = 1;
  if (by.motion == Motion::panel_shift) weights[basis::panel + by.axis] = 1;
  if (by.motion == Motion::panel_rotation) weights[basis::panel + 3 + by.axis] = 1;
  return combination;
}

void add_block_motions(std::vector<BlockMotion>& motions, const Mosaic& mosaic, const Mat3& to_peak) {
  const Mat3 from_peak = inverse(to_peak);
  for (const MosaicBlock& block : mosaic.blocks) {
    const auto rate = [&](Parameter by) {
      return degree * angle_of(block, seeded(mosaic.spread_deg, traits_of(by), input_bit::spread)).first;
    };
    motions.push_back({to_matrix(to_peak * crossing(-unit(block.axis)) * from_peak),
                       {rate(Parameter::mosaic_x), rate(Parameter::mosaic_y), rate(Parameter::mosaic_z)}});
  }
}

/// At least the largest singular value, and within 1 % of it: the Frobenius norm of a high power of MᵀM.
double spectral_norm(const Mat3& matrix) {
  Mat3 power = transposed(matrix) * matrix;
  double bound = 1;
  for (int squarings = 0; squarings < 6; ++squarings) {
    const double size = std::sqrt(dot(power, power));
    bound *= std::pow(size, std::ldexp(0.5, -squarings));
    power = (1 / (size * size)) * (power * power);
  }
  return bound * (1 + 1e-9);
}

void plan_orientations(Plan& plan, const Shot& shot, const Lattice& lattice, const Passes& general) {
  Settings& settings = plan.settings;
  const Rotation spin = shot.rotation.value_or(Rotation{});
  const Mat3 shape = to_mat3(settings.bragg.shape);
  const Mat3 to_index = values_of(lattice.to_index);
  settings.angles = plan.sampling.sectors;
  settings.blocks =
      static_cast<std::int32_t>(plan.sampling.offsets_deg.size() * (shot.mosaic ? shot.mosaic->blocks.size() : 1));
  settings.stretch = spectral_norm(shape * to_index);
  settings.edges = {length(to_index.row[0]), length(to_index.row[1]), length(to_index.row[2])};
  if (shot.mosaic) {
    const Vector<Dual> spread = seeded(shot.mosaic->spread_deg, {}, 0);
    for (const MosaicBlock& block : shot.mosaic->blocks) {
      settings.mosaic_angle = std::max(settings.mosaic_angle, degree * std::abs(angle_of(block, spread).value));
    }
  }
  settings.mosaic_angle += degree * std::abs(plan.sampling.offsets_deg.front());

  std::vector<Matrix<double>> spindle;
  std::vector<Orientation> angles;
  std::vector<Orientation> orientations;
  for (int k = 0; k < settings.angles; ++k) {
    const double angle = spin.start_deg + (k + 0.5) * spin.range_deg / settings.angles;
    const Mat3 back = rotation(-degree * angle * unit(spin.axis));
    const auto turned = [&](const Mat3& m) { return Orientation{to_matrix(m * back), to_matrix(shape * m * back)}; };
    spindle.push_back(to_matrix(back));
    angles.push_back(turned(to_index));
    for (int m = 0; (settings.has_band_pass || settings.has_dark_steps) && m < settings.blocks; ++m) {
      orientations.push_back(turned(values_of(general.blocks[m])));
    }
  }
  settings.sections.spindle = plan.crystal.add(spindle);
  settings.sections.angles = plan.crystal.add(angles);
  settings.sections.orientations = plan.crystal.add(orientations);
}

/// The crystal as a function of one parameter, with the terms that the band path may sum.
struct Variation {
  Variation(const Shot& shot, const Settings& settings, const ParameterTraits& traits)
      : by(traits), lattice(lattice_of(shot, by)), peaks{bragg_peak(shot.crystal, lattice)} {
    if (!shot.diffuse || !settings.has_band_pass) return;
    std::ranges::copy(halo_peaks(shot, *shot.diffuse, lattice, by), std::back_inserter(peaks));
  }

  ParameterTraits by;
  Lattice lattice;
  std::vector<MovingPeak> peaks;  // The Bragg peak, then a halo for each operation.
};

/// For each peak, how many it stands for. A halo that equals an earlier one in every variation stands for none.
std::vector<int> multiplicities(std::span<const Variation> variations) {
  std::vector<int> counts(variations[0].peaks.size());
  counts[0] = 1;
  for (std::size_t n = 1; n < counts.size(); ++n) {
    std::size_t twin = 1;
    const auto matches = [&](const Variation& v) { return are_twins(halo_of(v.peaks[twin]), halo_of(v.peaks[n])); };
    while (twin < n && !(counts[twin] > 0 && std::ranges::all_of(variations, matches))) ++twin;
    ++counts[twin];
  }
  return counts;
}

/// The band path's tables. The first variation is the plain model, and each of the others gives a derivative.
void plan_peaks(Plan& plan, const Shot& shot, const Request& request, std::span<const Variation> variations) {
  Settings& settings = plan.settings;
  const Mat3 to_index = values_of(variations[0].lattice.to_index);
  const std::vector<int> counts = multiplicities(variations);
  std::vector<Peak> peaks;
  std::vector<Combination> combinations;
  std::vector<BlockMotion> motions;
  for (std::size_t n = 0; n < counts.size(); ++n) {
    if (counts[n] == 0) continue;
    const MovingPeak& plain = variations[0].peaks[n];
    const Mat3 shape = values_of(plain.shape);
    const Symmetric<Dual>& x = plain.displacement;
    peaks.push_back({.shape = to_matrix(shape),
                     .height = counts[n] * plain.height.value,
                     .displacement = {x.xx.value, x.yy.value, x.zz.value, x.xy.value, x.yz.value, x.xz.value},
                     .first_combination = static_cast<std::int32_t>(combinations.size()),
                     .first_block_motion = static_cast<std::int32_t>(motions.size()),
                     .is_first = n == (settings.has_bragg ? 0 : 1),
                     .is_last = false});
    for (const Variation& v : variations.subspan(1)) {
      combinations.push_back(combination_of(v.peaks[n], v.lattice, shot.beam, v.by));
    }
    if (request.log_scale_derivative) combinations.emplace_back().weights[basis::image] = 1;
    for (std::size_t i = 0; settings.has_mosaic_derivative && shot.mosaic && i < plan.sampling.offsets_deg.size(); ++i)
      add_block_motions(motions, *shot.mosaic, shape * to_index);
    if (n > 0) plan.halo_stretch = std::max(plan.halo_stretch, spectral_norm(shape * to_index));
  }
  peaks.back().is_last = true;
  settings.combinations = static_cast<std::int32_t>(combinations.size() / peaks.size());
  settings.bragg = peaks.front();
  peaks.erase(peaks.begin());
  settings.halo_peaks = static_cast<std::int32_t>(peaks.size());
  settings.sections.halo_peaks = plan.crystal.add(peaks);
  settings.sections.combinations = plan.crystal.add(combinations);
  settings.sections.block_motions = plan.crystal.add(motions);
}

void choose_paths(Settings& settings, const Shot& shot, const Request& request, bool needs_derivatives) {
  constexpr std::size_t few_sources = 4;
  settings.shape = shot.crystal.shape;
  settings.bragg_profile = settings.shape == Shape::square ? Profile::fringes : Profile::gaussian;
  settings.cells = to_vector(shot.crystal.ncells);
  settings.d_min = shot.crystal.d_min.value_or(0);
  settings.has_diffuse = shot.diffuse.has_value();
  settings.has_bragg = !shot.diffuse || shot.diffuse->bragg;
  settings.stencil = shot.diffuse ? shot.diffuse->stencil : 0;
  if (settings.has_spot_pass) return;
  settings.has_dark_steps = settings.shape != Shape::square && !settings.has_diffuse && !request.general_path_only;
  // The band path finds the listed wavelengths again by dividing by the scale.
  const bool keeps_listed_wavelengths = std::abs(shot.beam.wavelength_scale) > 1e-2;
  // It walks the steps again for each halo, which pays only over a spectrum or where it spares a pass for a derivative.
  // With heavy atoms, which give each source a W of its own, only the latter is left.
  const bool spares_passes = needs_derivatives && !request.parameters.empty();
  const bool suits_haloes = settings.stencil != 1 && shot.beam.sources.size() > few_sources;
  settings.has_band_pass = !request.general_path_only && keeps_listed_wavelengths &&
                           (spares_passes || (settings.atoms == 0 && (!settings.has_diffuse || suits_haloes)));
}

}  // namespace

PeakShapes peak_shapes(const Shot& shot, bool with_haloes) {
  const Lattice lattice = lattice_of(shot, {});
  const Mat3 to_index = values_of(lattice.to_index);
  PeakShapes shapes{values_of(lattice.shape) * to_index, {}, to_index};
  if (!with_haloes || !shot.diffuse) return shapes;
  for (const MovingPeak& halo : halo_peaks(shot, *shot.diffuse, lattice, {}))
    shapes.haloes.push_back(values_of(halo.shape) * to_index);
  return shapes;
}

double scale_of_volume(const Shot& shot, double volume_um3) {
  validate_geometry(shot);
  const Lattice lattice = lattice_of(shot, {});
  const double size = std::abs(determinant(values_of(lattice.shape)));
  // Λ integrates over δ to the number of cells that it stands for.
  const double cells_in_peak =
      shot.crystal.shape == Shape::square ? size : lattice.peak.value * std::pow(pi / std::numbers::ln2, 1.5) / size;
  return 1e12 * volume_um3 / determinant(values_of(lattice.cell)) / cells_in_peak;
}

void plan_crystal(Plan& plan, const Shot& shot, const Request& request) {
  Settings& settings = plan.settings;
  const bool needs_derivatives = request.derivative_images || shot.observations.state() != nullptr;
  choose_paths(settings, shot, request, needs_derivatives);
  const bool is_plain_gaussian = settings.has_band_pass && settings.has_dark_steps;
  std::vector<Variation> variations{{shot, settings, {}}};
  Passes general{plan.sampling.offsets_deg, settings.has_spot_pass};
  general.add(shot, variations[0].lattice, {}, -1, -1);

  for (const Parameter parameter : request.parameters) {
    const Variation variation(shot, settings, traits_of(parameter));
    const ParameterTraits& by = variation.by;
    int derivative = needs_derivatives ? settings.derivatives++ : -1;
    const int curvature = request.curvatures && by.has_curvature ? settings.curvatures++ : -1;
    settings.has_structure_derivative |= by.motion == Motion::amplitude || by.motion == Motion::intensity;
    settings.has_panel_derivative |= is_per_panel(parameter);
    settings.has_mosaic_derivative |= by.moves_any(input_bit::spread);
    settings.has_wavelength_derivative |= by.moves_any(input_bit::wavelength);
    if (needs_derivatives && settings.has_band_pass) {
      variations.push_back(variation);
      derivative = -1;
    }
    if (derivative >= 0 || curvature >= 0) general.add(shot, variation.lattice, by, derivative, curvature);
    if (curvature >= 0 && is_plain_gaussian) general.refer_to_peak();
  }
  settings.has_band_curvatures = settings.curvatures > 0 && is_plain_gaussian;

  if (request.log_scale_derivative) {
    if (!is_plain_gaussian || request.derivative_images || !needs_derivatives)
      refuse("log_scale_derivative", "it needs observations, plain Gaussian peaks and no derivative images");
    ++settings.derivatives;
  }

  plan_peaks(plan, shot, request, variations);
  plan_orientations(plan, shot, variations[0].lattice, general);
  settings.passes = static_cast<std::int32_t>(general.passes.size());
  settings.sections.passes = plan.crystal.add(general.passes);
  settings.sections.blocks = plan.crystal.add(general.blocks);
  settings.sections.halos = plan.crystal.add(general.haloes);
  plan.spot_crystals = std::move(general.spot_crystals);
}

}  // namespace ewald::diffraction
