#include "runtime/refine/cut_shot.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/engine/host_task.hpp"
#include "runtime/model/columns.hpp"

namespace ewald::refine {
namespace {

struct Read {
  static constexpr char name[] = "refine.read";
  static constexpr double seconds = 2e-3;
};

constexpr double narrowest_subpixels = 0.5;  // With a subpixel's own width, sampling then errs by 0.6 % at most.
/// A shot's cell differs a little from the reference's, so its boxes reach this share past the limits of resolution,
/// and their neighbours further still.
constexpr double resolution_margin = 0.01, neighbour_margin = 0.03;

model::Miller times(const model::Miller& hkl, const Mat3& change) {
  const Vec3 changed = rounded(model::to_vector(hkl) * change);
  return {static_cast<int>(changed.x), static_cast<int>(changed.y), static_cast<int>(changed.z)};
}

/// It depends on the index alone, so the same boxes are free in every run.
bool is_free(const model::Miller& hkl, double share) {
  std::uint64_t hash = 0;
  for (const int index : hkl) {
    hash = (hash + static_cast<std::uint64_t>(index + 5000)) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 29;
  }
  return static_cast<double>(hash % 10'000) < 10'000 * share;
}

std::vector<Peak> predict(const Peaks& peaks, const Reference::Options& range) {
  std::vector<Peak> all = peaks.predict((1 - neighbour_margin) * range.d_min);
  std::erase_if(all, [&](const Peak& peak) { return range.space_group.is_absent(peak.hkl); });
  return all;
}

/// Lowers the greatest tenth to the next value.
void winsorise(std::vector<double>& values) {
  std::vector<double> sorted = values;
  const auto limit = sorted.begin() + std::ssize(sorted) / 10;
  std::ranges::nth_element(sorted, limit, std::greater());
  for (double& value : values) value = std::min(value, *limit);
}

/// Empty if the lattice can be indexed in only one way, or the reference does not tell a better one than the crystal's.
std::optional<Mat3> reindexing_of(SharedState& shared, const Peaks& peaks, std::span<const Box> boxes) {
  if (boxes.size() < min_boxes) return {};
  Engine& engine = shared.engine;
  const auto partiality = [&](const Box& box) {
    const Peak peak = peaks.on_panel(box.hkl, box.place.panel);
    return static_cast<float>(std::exp(-std::pow(peak.excitation / peak.rocking_width, 2) / 2));
  };
  const auto indices = [](const Box& box) {
    return model::Hkl{static_cast<std::int16_t>(box.hkl[0]), static_cast<std::int16_t>(box.hkl[1]),
                      static_cast<std::int16_t>(box.hkl[2])};
  };
  model::ReflectionTable table{.crystals = {{0, static_cast<std::uint32_t>(boxes.size())}}};
  table.hkl = model::column_of(engine, boxes, indices);
  table.intensity = model::column_of(engine, boxes, &Box::signal);
  table.sigma = model::column_of(engine, boxes, &Box::sigma);
  table.partiality = model::column_of(engine, boxes, partiality);
  try {
    const std::optional<Mat3> change = bragg::resolve_ambiguity(engine, table, shared.indexing)[0];
    return change == Mat3{} ? std::nullopt : change;
  } catch (const InputError&) {
    return {};  // The shot is undecided. If its indexing is wrong, it will not correlate, and gets that verdict.
  }
}

}  // namespace

SharedState::SharedState(Engine& engine, const Problem& problem)
    : engine(engine),
      problem(problem),
      decoder(engine, {.d_min = problem.reference.options().d_min, .masks = problem.settings.masks}),
      simulator(engine),
      intensities(engine, "intensities"),
      scratch(engine.temporary<SpotVector>(engine.workers().cuda > 0 ? scratch_vectors : 0, "scratch")),
      indexing{.cell = problem.reference.options().cell, .space_group = problem.reference.options().space_group} {
  for (const Reference::Row& row : problem.reference.rows()) {
    if (row.is_known) indexing.reference.push_back({row.hkl, row.intensity});
  }
  problem.settings.validate();
  if (problem.resumed.fits.size() > problem.shots) throw InputError("the checkpoint has more shots than there are");
  intensities.set(problem.reference.intensities());
  if (problem.settings.is_sampled())
    table = problem.reference.unit_table(engine).with_scale_factors(engine, intensities.values());
}

ShotFrame CutShot::read_shot(SharedState& shared, std::size_t shot) {
  return run_on_host<Read>(shared.engine, [&shared, shot] { return shared.problem.read(shot); }).get();
}

CutShot::CutShot(SharedState& shared, std::size_t shot, ShotFrame input)
    : shot(shot),
      model(input.frame.beam, input.frame.crystals.at(input.crystal), shared.problem.settings, input.spot_model),
      detector(diffraction::layered_detector(*input.frame.detector, shared.problem.settings.layer_count())),
      shared_(&shared) {
  const Settings& settings = shared.problem.settings;
  const Reference& reference = shared.problem.reference;
  const model::Beam beam = input.frame.beam;
  model::Crystal crystal = input.frame.crystals[input.crystal];
  for (std::size_t i = 0; i < input.frame.crystals.size(); ++i) {
    if (i == input.crystal) continue;
    const ShotModel other(beam, input.frame.crystals[i], settings);
    std::ranges::copy(predict({other, other.start(), detector}, reference.options()),
                      std::back_inserter(other_crystals_));
  }
  cutter_.emplace(shared.engine, shared.decoder, std::move(input.frame));
  shoeboxes = cut(model.start());

  const Peaks peaks(model, model.start(), detector);
  if (settings.is_sampled()) {
    const double needed = std::min(std::ceil(narrowest_subpixels / peaks.narrowest()), 1.0 * max_oversample);
    detector.oversample = settings.oversample > 0 ? settings.oversample : static_cast<int>(needed);
    cutter_.reset();
  }
  if (const std::optional<Mat3> change = reindexing_of(shared, peaks, shoeboxes.boxes)) {
    crystal.axes = transposed(*change) * crystal.axes;
    model = {beam, crystal, settings, input.spot_model};
    for (Box& box : shoeboxes.boxes) box.hkl = times(box.hkl, *change);
    is_reindexed = true;
  }
  look_up_rows(shoeboxes);
  model.set_scale(std::log(agreement_of(reference, {model, model.start(), detector}, shoeboxes.boxes).scale));
}

Shoeboxes CutShot::cut(const Values& values) {
  const Reference::Options& range = shared_->problem.reference.options();
  std::vector<Peak> own, others = other_crystals_;
  for (const Peak& peak : predict({model, values, detector}, range)) {
    const double d = 1 / length(peak.q);
    const bool is_in_range = d > (1 - resolution_margin) * range.d_min && d < (1 + resolution_margin) * range.d_max;
    (is_in_range ? own : others).push_back(peak);
  }
  return cutter_ ? cutter_->cut(own, others, shared_->problem.settings) : Shoeboxes{};
}

void CutShot::look_up_rows(Shoeboxes& own) const {
  for (Box& box : own.boxes) {
    box.row = shared_->problem.reference.row_of(box.hkl);
    box.is_free = is_free(box.hkl, shared_->problem.settings.free_share);
  }
  std::erase_if(own.boxes, [](const Box& box) { return box.row < 0; });
}

Shoeboxes CutShot::shoeboxes_at(const Values& values) {
  if (!cutter_) return shoeboxes;
  Shoeboxes own = cut(values);
  look_up_rows(own);
  const auto is_fitted = [&](const Box& box) {
    return !box.is_free && shared_->problem.reference.rows()[box.row].is_known;
  };
  return std::cmp_less(std::ranges::count_if(own.boxes, is_fitted), min_boxes) ? shoeboxes : own;
}

Agreement agreement_of(const Reference& reference, const Peaks& peaks, std::span<const Box> boxes) {
  constexpr double min_photons = 10;  // A blank shot's sum may be negative.
  std::vector<double> observed, expected;
  for (const Box& box : boxes) {
    const Reference::Row& row = reference.rows()[box.row];
    if (!row.is_known || box.is_free) continue;
    observed.push_back(box.signal);
    expected.push_back(peaks.on_panel(box.hkl, box.place.panel).photons * row.intensity);
  }
  winsorise(observed);
  winsorise(expected);
  Mat3 sums = zero_matrix;
  double all_observed = 0;
  for (std::size_t i = 0; i < observed.size(); ++i) {
    const Vec3 roots{1, std::copysign(std::sqrt(std::abs(observed[i])), observed[i]), std::sqrt(expected[i])};
    sums = sums + outer(roots, roots);
    all_observed += observed[i];
  }
  const Mat3 centred = sums - (1 / sums.row[0].x) * outer(sums.row[0], sums.row[0]);
  const double spread = centred.row[1].y * centred.row[2].z, all_expected = sums.row[2].z;
  return {spread > 0 ? centred.row[1].z / std::sqrt(spread) : 0,
          all_expected > 0 ? std::max(all_observed, min_photons) / all_expected : 1};
}

}  // namespace ewald::refine
