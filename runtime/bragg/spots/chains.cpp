#include "runtime/bragg/spots/chains.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "codelets/bragg/index/index_refinement.hpp"
#include "codelets/bragg/spots/spot_spacing.hpp"
#include "codelets/bragg/spots/spot_steps.hpp"
#include "runtime/bragg/frame_checks.hpp"
#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/index/indexer.hpp"
#include "runtime/bragg/tabulate.hpp"
#include "runtime/model/columns.hpp"

namespace ewald::bragg {

namespace {

/// In pixels. In a divergent beam a reflection moves across its own width as the crystal turns, so two spots on
/// successive frames are one if their reaches meet. At under a radius each, spots that merely touch stay apart.
constexpr double least_link = 2, longest_reach = 8;

double reach_of(const Spot& spot) { return std::min(0.7 * std::sqrt(spot.pixels / std::numbers::pi), longest_reach); }

}  // namespace

void ChainLinker::add(int frame, std::span<const Spot> spots) {
  double widest = 0;
  for (const End& end : ends_) widest = std::max(widest, end.reach);
  std::vector<End> ends;
  for (const Spot& spot : spots) {
    auto nearest = static_cast<std::uint32_t>(chains_.size());
    const double reach = reach_of(spot), window = std::max(least_link, reach + widest);
    double least = window * window;
    for (auto end = std::ranges::lower_bound(ends_, spot.y - window, {}, &End::y);
         end != ends_.end() && end->y <= spot.y + window; ++end) {
      const double squared = (end->x - spot.x) * (end->x - spot.x) + (end->y - spot.y) * (end->y - spot.y);
      if (!(squared <= least) || chains_[end->chain].panel != spot.panel) continue;
      if (std::sqrt(squared) > std::max(least_link, reach + end->reach)) continue;
      least = squared;
      nearest = end->chain;
    }
    if (nearest == chains_.size()) chains_.push_back({.panel = spot.panel, .first_frame = frame});
    Chain& chain = chains_[nearest];
    const double share = spot.intensity / (chain.intensity += spot.intensity);
    chain.x += share * (spot.x - chain.x);
    chain.y += share * (spot.y - chain.y);
    chain.z += share * (frame - 0.5 - chain.z);
    chain.last_frame = frame;
    ends.push_back({spot.y, spot.x, reach, nearest});
    links_.push_back({nearest, frame, spot.intensity});
    sizes_.push_back(spot.pixels);
  }
  std::ranges::stable_sort(ends, {}, &End::y);
  ends_ = std::move(ends);
}

Radii ChainLinker::radii() const {
  return radii_for(SerialTeam{}, sizes_.data(), static_cast<int>(std::min<std::size_t>(sizes_.size(), INT32_MAX / 9)));
}

std::vector<RockingCurve> ChainLinker::rocking_curves(const model::Experiment& experiment) const {
  const ChainGeometry geometry(experiment.beam, *experiment.detector, experiment.sweep);
  std::vector<std::pair<std::size_t, ChainGeometry::Miss>> near;
  for (std::size_t i = 0; i < chains_.size(); i += chains_.size() / (4 * max_rocking_curves) + 1) {
    const Chain& chain = chains_[i];
    const Mat3 reciprocal = reciprocal_at(experiment, chain.z);
    const ChainGeometry::Mapped mapped = geometry.map(chain);
    Vec3 hkl;
    if (!assign_indices(inverse(reciprocal), mapped.q, 0.3, hkl)) continue;
    const std::optional<ChainGeometry::Miss> miss = geometry.miss(chain, mapped.enters, reciprocal * hkl);
    if (miss && std::hypot(miss->x, miss->y) <= 3) near.emplace_back(i, *miss);
  }
  std::ranges::stable_sort(near, std::greater{}, [&](const auto& own) { return chains_[own.first].intensity; });
  near.resize((near.size() + 1) / 2);

  std::vector<RockingCurve> curves;
  std::vector<int> curve_of(chains_.size(), -1);
  for (const auto& [i, miss] : near) {
    curve_of[i] = static_cast<int>(curves.size());
    curves.push_back({chains_[i].z + miss.z, miss.zeta, 1 / length(geometry.map(chains_[i]).q)});
  }
  for (const Link& link : links_) {
    if (curve_of[link.chain] < 0) continue;
    auto& shares = curves[curve_of[link.chain]].shares;
    if (shares.empty() || shares.back().first != link.frame) shares.emplace_back(link.frame, 0);
    shares.back().second += link.intensity / chains_[link.chain].intensity;
  }
  return curves;
}

ChainLinker link_spots(const model::ReflectionTable& spots, const model::Experiment& sweep) {
  if (!sweep.detector) throw InputError("a sweep needs a detector");
  ChainLinker linker;
  std::size_t row = 0;
  for (const model::ReflectionTable::Crystal& entry : spots.crystals) {
    const std::vector<Spot> on_frame = spots_of(spots, row, entry.count);
    for (const Spot& spot : on_frame) require_on_panel(*sweep.detector, spot.panel, spot.x, spot.y);
    linker.add(static_cast<int>(entry.frame), on_frame);
    row += entry.count;
  }
  return linker;
}

model::ReflectionTable centroids_of(Engine& engine, const model::Sweep& sweep, std::span<const Chain> chains) {
  const auto partiality = [&](const Chain& chain) {  // On average, an end of the sweep cuts a spot in half.
    const bool is_cut =
        chain.first_frame == sweep.first_frame || chain.last_frame == sweep.first_frame + sweep.frames - 1;
    return is_cut ? 0.5F : 1.0F;
  };
  model::ReflectionTable table{.crystals = {{sweep.first_frame, static_cast<std::uint32_t>(chains.size())}}};
  table.partiality = model::column_of(engine, chains, partiality);
  table.panel =
      model::column_of(engine, chains, [](const Chain& chain) { return static_cast<std::int16_t>(chain.panel); });
  table.x = model::column_of(engine, chains, &Chain::x);
  table.y = model::column_of(engine, chains, &Chain::y);
  table.z = model::column_of(engine, chains, &Chain::z);
  return table;
}

std::optional<SweepFit> find_crystal(Engine& engine, const SweepSettings& settings, model::Experiment& sweep,
                                     const model::ReflectionTable& spots, const ChainLinker& linked) {
  if (!settings.indexer) return index_sweep(engine, settings, sweep, linked.chains());
  for (model::Experiment& found : call_indexer(settings.indexer, sweep, spots)) sweep = std::move(found);
  return {};
}

double spot_spacing(const model::Crystal& crystal, const model::Beam& beam, const model::Detector& detector) {
  const Lattice lattice = to_lattice(crystal);
  return spot_spacing(lattice.axes, lattice.centring, beam.wavelength, to_geometry(detector, beam)[0]);
}

Mat3 reciprocal_at(const model::Experiment& sweep, double z) {
  const model::Drift& drift = sweep.drift;
  if (drift.reciprocals.empty()) return sweep.crystal ? sweep.crystal->reciprocal() : Mat3{};
  return Between(z, drift.first_z, drift.last_z, static_cast<int>(drift.reciprocals.size()))
      .of(drift.reciprocals.data());
}

ChainGeometry::ChainGeometry(const model::Beam& beam, const model::Detector& detector, const model::Sweep& sweep)
    : beam(to_geometry(beam)), panels(to_geometry(detector, beam)), sweep(to_geometry(sweep)) {}

ChainGeometry::Mapped ChainGeometry::map(const Chain& chain) const {
  const Vec3 ray = to_ray(panels[chain.panel], {chain.x, chain.y});
  return {inverse(sweep.mount) *
              (rotation(-sweep.angle_at(chain.z) * sweep.axis) * ((ray - beam.direction) / beam.wavelength)),
          zeta_of(beam, sweep.axis, ray), dot(ray, cross(beam.direction, sweep.axis)) < 0};
}

std::optional<ChainGeometry::Miss> ChainGeometry::miss(const Chain& chain, bool enters, Vec3 q) const {
  Crossing crossing{};
  Point pixel{};
  if (!cross_sphere(beam, sweep.axis, sweep.mount * q, enters, crossing) ||
      !to_pixel(panels[chain.panel], crossing.ray, pixel))
    return {};
  return Miss{pixel.x - chain.x, pixel.y - chain.y, sweep.z_near(chain.z, crossing.angle) - chain.z, crossing.zeta};
}

}  // namespace ewald::bragg
