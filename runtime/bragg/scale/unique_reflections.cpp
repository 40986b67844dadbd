#include "runtime/bragg/scale/unique_reflections.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "codelets/core/error.hpp"
#include "runtime/engine/host_task.hpp"

namespace ewald::bragg {
namespace {

struct FindResolution {
  static constexpr char name[] = "bragg.find_resolution";
  static constexpr double seconds = 8e-3;
};

double greatest_inv_d2(Engine& engine, std::span<const Hkl> indices, const Mat3& reciprocal) {
  constexpr std::size_t rows_in_task = 2'000'000;
  const auto of = [reciprocal](std::span<const Hkl> part) {
    double greatest = 0;
    for (const Hkl& hkl : part) {
      const Vec3 q = reciprocal * hkl.vector();
      greatest = std::max(greatest, dot(q, q));
    }
    return greatest;
  };
  std::vector<Future<double>> parts;
  for (; indices.size() > rows_in_task; indices = indices.subspan(rows_in_task))
    parts.push_back(run_on_host<FindResolution>(engine, [of, part = indices.first(rows_in_task)] { return of(part); }));
  double greatest = of(indices);
  for (Future<double>& part : parts) greatest = std::max(greatest, part.get());
  return greatest;
}

Keying make_keying(double greatest, const MergeSettings& settings, const Mat3& reciprocal) {
  Keying keying{};
  const Mat3 axes = inverse(reciprocal);
  double keys = 1;
  for (int i = 0; i < 3; ++i) {
    const double limit = 1.05 * std::sqrt(greatest) * length(axes.row[i]) + 1;  // With room for another indexing.
    keys *= 2 * limit + 1;
    if (keys >= Keying::none || limit > INT16_MAX) {
      throw InputError("the indices reach a resolution of " + std::to_string(1 / std::sqrt(greatest)) +
                       " Å, within which this cell has too many reflections");
    }
    keying.limits[i] = static_cast<int>(limit);
  }
  for (const Mat3& rotation : settings.space_group.point_group()) {
    for (int i = 0; i < 9; ++i)
      keying.rotations[keying.operations][i] = static_cast<std::int8_t>(rotation.row[i / 3][i % 3]);
    ++keying.operations;
  }
  keying.anomalous = settings.anomalous;
  return keying;
}

Array<std::byte> bytes_of(const Reals& column) {
  return std::visit(
      [](const auto& own) {
        return Array<std::byte>(own.owner(), reinterpret_cast<std::byte*>(own.data()), own.span().size_bytes());
      },
      column);
}

const Array<float>& angles_of(const Observations& observations) {
  return observations.phi.empty() ? observations.dpsi : observations.phi;
}

}  // namespace

ObservationBuffers to_buffers(Engine& engine, const Observations& observations, const Reals& rlp) {
  return {engine.constant(observations.hkl, "hkl"),
          engine.constant(bytes_of(observations.intensity), "intensity"),
          engine.constant(bytes_of(observations.sigma), "sigma"),
          engine.constant(bytes_of(rlp), "rlp"),
          engine.constant(observations.partiality, "partiality"),
          engine.constant(angles_of(observations), "angle")};
}

Columns to_columns(const Observations& observations, const Reals& rlp) {
  const auto view = []<class T>(const Array<T>& own) { return In<T>{own.data(), own.size()}; };
  return {view(observations.hkl), view(bytes_of(observations.intensity)), view(bytes_of(observations.sigma)),
          view(bytes_of(rlp)),    view(observations.partiality),          view(angles_of(observations))};
}

std::vector<RowRange> crystal_rows(const Observations& observations) {
  std::vector<RowRange> ranges;
  std::uint32_t end = 0;
  for (const Observations::Crystal& entry : observations.crystals) {
    if (ranges.empty() || entry.starts_sweep || observations.phi.empty()) ranges.push_back({end, end});
    end += entry.count;
    ranges.back().end = end;
  }
  return ranges;
}

UniqueReflections::UniqueReflections(Engine& engine, const MergeSettings& settings, std::span<const Hkl> hkl)
    : engine_(engine),
      settings_(settings),
      cell_(settings.space_group.symmetrized(settings.cell)),
      reciprocal_(inverse(cell_.axes())),
      keying_(make_keying(greatest_inv_d2(engine, hkl, reciprocal_), settings, reciprocal_)) {}

void UniqueReflections::classify(const ObservationBuffers& buffers) {
  const std::size_t size = buffers.hkl.size();
  const std::size_t room = std::min(size, keying_.possible_keys());
  const Classify::Params params{keying_, size};
  const Array<std::uint32_t> count = engine_.array<std::uint32_t>(1);
  const auto scratch = engine_.temporary<std::uint64_t>(
      std::max(Classify::scratch_words(params), size * sizeof(Term) / sizeof(std::uint64_t)), "terms");
  terms = {scratch.handle(), size};
  keys_ = engine_.array<std::uint32_t>(room);
  starts = engine_.array<std::uint32_t>(room + 1);
  ranks = engine_.temporary<std::uint32_t>(size, "ranks");
  Item item(engine_);
  prefer_gpus(item);
  item.set_owner(0);
  buffers.submit<Classify>(item, params, scratch, ranks, item.output(starts, "starts"), item.output(keys_, "keys"),
                           item.output(count, "count"));
  item.finish().get();
  keys_ = keys_.slice(0, count[0] - (keys_[count[0] - 1] == Keying::none ? 1 : 0));
  starts = starts.slice(0, keys_.size() + 1);
  if (keys_.empty()) throw InputError("no observation has a finite intensity and a positive sigma");
  inv_d2 = engine_.array<float>(keys_.size());
  std::ranges::transform(keys_, inv_d2.begin(), [this](std::uint32_t key) {
    const Vec3 q = reciprocal_ * keying_.indices(key).vector();
    return static_cast<float>(dot(q, q));
  });
}

void UniqueReflections::list(const Array<MergedSums>& sums, MergeResult& result) const {
  result.reflections.reserve(sums.size());
  for (std::size_t i = 0; i < sums.size(); ++i) {
    result.merged += sums[i].count;
    result.rejected += sums[i].rejected;
    if (sums[i].count == 0) continue;
    const Hkl own = keying_.indices(keys_[i]);
    const auto [hkl, isym] = settings_.space_group.reduce({own.h, own.k, own.l});
    const bool is_mate = settings_.anomalous && isym % 2 == 0 && !settings_.space_group.is_centric(hkl);
    result.reflections.push_back({sums[i], hkl, is_mate, 1 / length(reciprocal_ * model::to_vector(hkl))});
  }
  std::sort(result.reflections.begin(), result.reflections.end(), [](const auto& a, const auto& b) {
    return std::tie(a.hkl, a.is_friedel_mate) < std::tie(b.hkl, b.is_friedel_mate);
  });
}

}  // namespace ewald::bragg
