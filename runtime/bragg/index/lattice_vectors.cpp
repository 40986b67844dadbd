#include "runtime/bragg/index/lattice_vectors.hpp"

#include <algorithm>
#include <complex>
#include <optional>
#include <utility>

#include "codelets/bragg/index/index.hpp"
#include "codelets/bragg/index/periods.hpp"
#include "runtime/bragg/detector_tables.hpp"
#include "runtime/engine/item.hpp"

namespace ewald::bragg {
namespace {

/// Between lengths, for the outermost spot. The ends of the longest vectors are as far apart from direction to
/// direction.
constexpr double turns_in_step = 1.0 / 3;
constexpr int directions = 900 * ScanPeriods::directions_at_once;
constexpr std::size_t max_refined = 150, max_combined = 10, max_kept = 24;

bool is_among(Vec3 vector, const auto& others, double distance, const auto& vector_of) {
  return std::ranges::any_of(others, [&](const auto& other) {
    const Vec3 known = std::invoke(vector_of, other);
    return std::min(length(vector - known), length(vector + known)) < distance;
  });
}

/// Two short axes make so many good vectors that they would leave no room for a long third one.
bool crowds_first_plane(Vec3 vector, std::span<const LatticeVector> kept) {
  constexpr double max_sine = 0.05;
  if (kept.size() < max_kept / 2) return false;
  const auto across = [&](const LatticeVector& other) { return cross(unit(kept[0].vector), unit(other.vector)); };
  const auto second =
      std::ranges::find_if(kept, [&](const auto& other) { return length(across(other)) > 4 * max_sine; });
  if (second == kept.end()) return false;
  const auto is_in_plane = [normal = unit(across(*second))](Vec3 other) {
    return std::abs(dot(unit(other), normal)) < max_sine;
  };
  return is_in_plane(vector) &&
         std::cmp_greater_equal(std::ranges::count_if(kept, is_in_plane, &LatticeVector::vector), max_kept / 2);
}

/// Least squares with Tukey's biweight. Nothing if the spots lie in too few of the vector's planes to mean anything.
std::optional<LatticeVector> refine(Vec3 start, std::span<const Vec3> q) {
  constexpr double min_spread_of_indices = 0.75;
  LatticeVector found = measure_vector(start, q);
  for (const double cut : {0.4, 0.3, 0.25, 0.2}) {
    double weights = 0, offsets = 0;
    Vec3 centre, slope;
    Mat3 moments = zero_matrix;
    for (const Vec3& spot : q) {
      const double offset = found.offset(spot), root = std::max(1 - offset * offset / (cut * cut), 0.0);
      const double weight = root * root;
      weights += weight;
      offsets += weight * offset;
      centre = centre + weight * spot;
      slope = slope + weight * offset * spot;
      moments = moments + outer(weight * spot, spot);
    }
    if (weights < 4) return {};
    centre = centre / weights;
    moments = moments - outer(weights * centre, centre);
    if (dot(found.vector, moments * found.vector) < min_spread_of_indices * min_spread_of_indices * weights) return {};
    const Mat3 damping = 1e-5 * dot(moments, Mat3{}) * Mat3{};  // A flat pattern hardly tells the part along the beam.
    const Vec3 change = inverse(moments + damping) * (slope - offsets * centre);
    found.vector = found.vector - change;
    found.phase += offsets / weights - dot(change, centre);
  }
  return measure_vector(found.vector, q);
}

}  // namespace

LatticeVector measure_vector(Vec3 vector, std::span<const Vec3> q) {
  std::complex<float> sum;
  for (const Vec3& spot : q) {
    const double turns = dot(spot, vector);
    sum += std::polar(1.0F, static_cast<float>(2 * pi * (turns - std::rint(turns))));
  }
  const auto count = static_cast<double>(q.size());
  return {vector, std::arg(sum) / (2 * pi), std::norm(sum) / (count * count)};
}

VectorSearch::VectorSearch(Engine& engine)
    : engine_(engine),
      directions_(Index::search_table(directions)),
      table_(keep_on_devices(engine, directions_, "search_table")) {}

std::vector<Vec3> VectorSearch::scan(std::span<const Vec3> q, double step) const {
  constexpr int leaf = ScanPeriods::directions_at_once, group = ScanPeriods::points_at_once;
  std::vector<ScanPeriods::Point> points;
  for (const Vec3& spot : q) {
    const Vec3 scaled = step * spot;
    points.push_back({static_cast<float>(scaled.x), static_cast<float>(scaled.y), static_cast<float>(scaled.z), 1});
  }
  points.resize((points.size() + group - 1) / group * group);
  ScanPeriods::Params params{directions, 0, directions, static_cast<int>(points.size())};
  const Array<float> peaks = engine_.array<float>(std::size_t{2} * directions);
  Item item(engine_);
  const Buffer<const ScanPeriods::Point> spots = item.copy_in<ScanPeriods::Point>(points, "spots");
  item.place<ScanPeriods>(ScanPeriods::cost(params), directions / leaf);
  const std::vector<Range> ranges = item.split(ScanPeriods::cost(params), directions / leaf);
  for (const Range& range : ranges) {
    params.first = static_cast<int>(range.first) * leaf;
    params.count = static_cast<int>(range.count) * leaf;
    item.submit<ScanPeriods>(params, table_, spots,
                             item.output(peaks.slice(2 * range.first * leaf, 2 * range.count * leaf), "periods"));
  }
  item.finish().get();

  struct Peak {
    float power, steps;
    std::size_t direction;
  };
  std::vector<Peak> all;
  for (const Range& range : ranges) {
    const std::size_t first = range.first * leaf, count = range.count * leaf;
    for (std::size_t i = 0; i < count; ++i)
      all.push_back({peaks[2 * first + i], peaks[2 * first + count + i], first + i});
  }
  // A short vector's peak covers thousands of directions.
  const auto sorted = all.begin() + directions / 4;
  const auto is_higher = [](const Peak& a, const Peak& b) {
    return std::pair(a.power, a.direction) > std::pair(b.power, b.direction);
  };
  std::ranges::nth_element(all, sorted, is_higher);
  std::sort(all.begin(), sorted, is_higher);
  std::vector<Vec3> vectors;
  for (auto peak = all.begin(); peak != sorted && vectors.size() < max_refined; ++peak) {
    const float* const x = &directions_[peak->direction];
    const Vec3 vector = step * peak->steps * Vec3{x[0], x[directions], x[2 * directions]};
    if (peak->steps > 0 && !is_among(vector, vectors, 2.5 * step, std::identity())) vectors.push_back(vector);
  }
  return vectors;
}

std::vector<LatticeVector> VectorSearch::find(std::span<const Vec3> q) const {
  const std::span<const Vec3> scanned = q.first(std::min(q.size(), max_scanned_spots));
  const double step = turns_in_step / length(std::ranges::max(scanned, {}, length));
  std::vector<LatticeVector> kept;
  const auto add = [&](std::span<const Vec3> starts) {
    std::vector<LatticeVector> all = std::exchange(kept, {});
    for (const Vec3& start : starts) {
      if (const std::optional<LatticeVector> found = refine(start, q)) all.push_back(*found);
    }
    std::ranges::stable_sort(all, std::greater{}, &LatticeVector::power);
    for (const LatticeVector& found : all) {
      if (kept.size() == max_kept || is_among(found.vector, kept, 2 * step, &LatticeVector::vector)) continue;
      if (!crowds_first_plane(found.vector, kept)) kept.push_back(found);
    }
  };
  add(scan(scanned, step));
  // The scan has one vector for each direction, and misses those near the beam.
  std::vector<Vec3> combined;
  for (std::size_t i = 0; i < std::min(kept.size(), max_combined); ++i) {
    const Vec3 vector = kept[i].vector;
    combined.insert(combined.end(), {vector / 2, vector / 3});
    for (std::size_t j = 0; j < i; ++j)
      combined.insert(combined.end(), {vector + kept[j].vector, vector - kept[j].vector});
  }
  add(combined);
  return kept;
}

}  // namespace ewald::bragg
