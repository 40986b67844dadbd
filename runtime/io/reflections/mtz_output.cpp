#include <fmt/core.h>

#include <gemmi/mtz.hpp>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "runtime/bragg/scale/amplitudes.hpp"
#include "runtime/engine/host_loop.hpp"
#include "runtime/io/reflections/merged_output.hpp"
#include "runtime/io/reflections/mtz_batches.hpp"

namespace ewald::io {
namespace {

void describe(gemmi::Mtz& mtz, const bragg::MergeSettings& settings, std::span<const double> wavelengths,
              const std::string& program) {
  const model::UnitCell cell = settings.space_group.symmetrized(settings.cell);
  mtz.history = {"From " + program + ", MTZ layout 1"};
  mtz.spacegroup = gemmi::find_spacegroup_by_name(settings.space_group.name());
  for (std::size_t i = 0; i < wavelengths.size(); ++i) {
    gemmi::Mtz::Dataset& dataset = mtz.add_dataset("ewald");
    dataset.wavelength = wavelengths[i];
    if (wavelengths.size() > 1) dataset.dataset_name = fmt::format("WAVE{}", i + 1);
  }
  mtz.set_cell_for_all({cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma});
}

std::vector<double> wavelengths_of(std::span<const MergedSet> sets) {
  std::vector<double> wavelengths(sets.size());
  std::ranges::transform(sets, wavelengths.begin(), &MergedSet::wavelength);
  return wavelengths;
}

std::string bytes_of(gemmi::Mtz& mtz, std::vector<float> rows) {
  mtz.nreflections = static_cast<int>(rows.size() / mtz.columns.size());
  mtz.data = std::move(rows);
  constexpr std::size_t header_bytes = 1 << 16, batch_bytes = 1 << 11;
  std::string bytes;
  bytes.reserve(sizeof(float) * mtz.data.size() + header_bytes + batch_bytes * mtz.batches.size());
  mtz.write_to_string(bytes);
  return bytes;
}

using Reflections = std::span<const bragg::MergedReflection>;

/// IMEAN, I(+) and I(-), each with its sigma, from the first one or two of `rest`, which it takes away.
std::array<double, 6> take_columns(Reflections& rest, const model::SpaceGroup& group) {
  const model::Miller hkl = rest[0].hkl;
  std::array<double, 6> values{0, 0, NAN, NAN, NAN, NAN};
  double weights = 0;
  for (; !rest.empty() && rest[0].hkl == hkl; rest = rest.subspan(1)) {
    const bragg::MergedReflection& r = rest[0];
    const double weight = 1 / (r.sigma * r.sigma);
    weights += weight;
    values[0] += weight * r.intensity;
    for (const bool is_mate : {false, true}) {
      if (is_mate != r.is_friedel_mate && !group.is_centric(hkl)) continue;
      values[is_mate ? 4 : 2] = r.intensity;
      values[is_mate ? 5 : 3] = r.sigma;
    }
  }
  values[0] /= weights;
  values[1] = 1 / std::sqrt(weights);
  return values;
}

/// Of pairs of an intensity and its sigma. A systematic absence has none.
void add_amplitudes(std::vector<float>& row, std::span<const float> intensities, const model::Miller& hkl,
                    double mean_intensity, const model::SpaceGroup& group) {
  const bool is_absent = group.is_absent(hkl), is_centric = group.is_centric(hkl);
  for (std::size_t i = 0; i < intensities.size(); i += 2) {
    bragg::Amplitude own{NAN, NAN};
    if (!is_absent && intensities[i + 1] > 0)
      own = bragg::french_wilson(intensities[i], intensities[i + 1], mean_intensity, is_centric);
    row.insert(row.end(), {static_cast<float>(own.value), static_cast<float>(own.sigma)});
  }
}

/// With `flags`, the amplitudes and the flags follow the intensities.
std::string format_sets(std::vector<Reflections> sets, std::span<const double> wavelengths,
                        const bragg::MergeSettings& settings, const std::string& program,
                        const bragg::FreeFlags* flags) {
  gemmi::Mtz mtz(true);
  describe(mtz, settings, wavelengths, program);
  mtz.title = "Merged by Ewald";
  mtz.sort_order = {1, 2, 3, 0, 0};
  const std::size_t width = settings.anomalous ? 6 : 2;
  const auto add_columns = [&](const std::string& of_mean, const std::string& of_mate, std::string_view types) {
    for (int id = 1; id <= std::ssize(sets); ++id) {
      const std::string suffix = sets.size() > 1 ? "_" + mtz.dataset(id).dataset_name : "";
      const std::array labels{of_mean + suffix, of_mate + suffix + "(+)", of_mate + suffix + "(-)"};
      for (std::size_t i = 0; i < width; ++i)
        mtz.add_column((i % 2 == 0 ? "" : "SIG") + labels[i / 2], types[i], id, -1, false);
    }
  };
  add_columns("IMEAN", "I", "JQKMKM");
  std::vector<bragg::MeanIntensity> means;
  if (flags != nullptr) {
    add_columns("F", "F", "FQGLGL");
    mtz.add_column("FreeR_flag", 'I', 0, -1, false);
    for (const Reflections set : sets) means.emplace_back(set, settings.space_group);
  }

  std::vector<float> rows;
  const auto comes_first = [](Reflections a, Reflections b) {
    return !a.empty() && (b.empty() || a[0].hkl < b[0].hkl);
  };
  for (Reflections next; !(next = std::ranges::min(sets, comes_first)).empty();) {
    const model::Miller hkl = next[0].hkl;
    rows.insert(rows.end(), hkl.begin(), hkl.end());
    const std::size_t first = rows.size();
    for (Reflections& rest : sets) {
      std::array<double, 6> values{NAN, NAN, NAN, NAN, NAN, NAN};
      if (!rest.empty() && rest[0].hkl == hkl) values = take_columns(rest, settings.space_group);
      rows.insert(rows.end(), values.begin(), values.begin() + width);
    }
    if (flags == nullptr) continue;
    const std::vector<float> intensities(rows.begin() + std::ptrdiff_t(first), rows.end());
    for (std::size_t i = 0; i < sets.size(); ++i)
      add_amplitudes(rows, std::span(intensities).subspan(i * width, width), hkl, means[i].at(next[0].d),
                     settings.space_group);
    rows.push_back(static_cast<float>(flags->of(hkl)));
  }
  return bytes_of(mtz, std::move(rows));
}

/// Places among a batch header's floats, and among its integers.
constexpr int u_matrix = 6, phi_start = 36, phi_end = 37, scan_axis = 38, phi_range = 47, first_axis = 59,
              ideal_source = 80, source = 83;
constexpr int crystal_number = 12, data_type = 14, scanned_axis = 15, axis_count = 17;

/// MTZ has z along the spindle and x along the beam, and its U turns a crystal with a* along x and c along z.
void orient(gemmi::Mtz::Batch& header, const model::Experiment& experiment, const Mat3& reindexing) {
  const Vec3 beam = experiment.beam.direction;
  const Vec3 z = experiment.is_sweep() ? unit(experiment.sweep.axis) : perpendicular(beam), y = unit(cross(z, beam));
  const Mat3 from_laboratory = from_rows(cross(y, z), y, z);
  const Mat3 axes = transposed(reindexing) * experiment.crystal->axes * transposed(experiment.sweep.mount);
  const auto put = [&](int place, Vec3 direction) {
    for (int i = 0; i < 3; ++i) header.floats[place + i] = static_cast<float>((from_laboratory * direction)[i]);
  };
  const Vec3 a_star = unit(inverse(axes).column(0)), c = unit(axes.row[2]);
  put(u_matrix, a_star);
  put(u_matrix + 3, cross(c, a_star));
  put(u_matrix + 6, c);
  put(scan_axis, z);
  put(first_axis, z);
  put(source, -beam);
  header.floats[ideal_source] = -1;
  header.ints[crystal_number] = header.ints[scanned_axis] = header.ints[axis_count] = 1;
  header.ints[data_type] = experiment.is_sweep() ? 2 : 1;  // Integrated in three dimensions, or in two.
  header.axes = {"AXIS"};
}

void add_header(gemmi::Mtz& mtz, const Batch& batch, const MergedSet& set) {
  gemmi::Mtz::Batch& header = mtz.batches.emplace_back();
  const model::Experiment* experiment = batch.experiment;
  const bool has_own_wavelength = experiment != nullptr && experiment->beam.wavelength > 0;
  header.number = batch.number;
  header.title = fmt::format("Frame {}", batch.frame);
  header.set_cell(mtz.cell);
  header.set_dataset_id(static_cast<int>(batch.set) + 1);
  header.set_wavelength(static_cast<float>(has_own_wavelength ? experiment->beam.wavelength : set.wavelength));
  header.floats[phi_start] = static_cast<float>(batch.from);
  header.floats[phi_end] = static_cast<float>(batch.to);
  header.floats[phi_range] = static_cast<float>(batch.to - batch.from);
  if (experiment != nullptr && experiment->crystal && experiment->is_sweep() != set.table.phi.empty())
    orient(header, *experiment, batch.reindexing);
}

/// The BATCH records list the batches' numbers once. gemmi counts from 1 there, and again for each dataset.
std::string with_batch_numbers(std::string bytes, const gemmi::Mtz& mtz) {
  constexpr std::size_t record = 80, per_record = 12;
  const std::size_t start = record + sizeof(float) * mtz.data.size();
  std::string header;
  std::size_t end = start;
  for (; bytes.compare(end, 4, "END ") != 0; end += record) {
    if (bytes.compare(end, 6, "BATCH ") != 0) header.append(bytes, end, record);
  }
  for (std::size_t first = 0; first < mtz.batches.size(); first += per_record) {
    std::string line = "BATCH ";
    for (std::size_t i = first; i < std::min(first + per_record, mtz.batches.size()); ++i)
      line += fmt::format("{:6}", mtz.batches[i].number);
    header += fmt::format("{:80}", line);
  }
  bytes.replace(start, end - start, header);
  return bytes;
}

/// As the file is sorted: by H, K, L, M/ISYM and BATCH.
struct SortedRow {
  std::array<int, 5> key;
  std::uint32_t set, observation;
};

struct SortRows {
  static constexpr char name[] = "bragg.sort_unmerged";
  static constexpr double seconds = 0.01;
};

/// The rows in runs of one h, which are sorted, and later filled in, side by side.
std::vector<std::vector<SortedRow>> sorted_rows(Engine& engine, std::span<const MergedSet> sets, const Batches& batches,
                                                const model::SpaceGroup& group) {
  constexpr std::size_t rows_in_task = 1 << 17;
  std::vector<std::pair<std::uint32_t, Range>> pieces;
  for (std::uint32_t set = 0; set < sets.size(); ++set) {
    const std::size_t size = sets[set].result.observations.size();
    for (std::size_t first = 0; first < size; first += rows_in_task)
      pieces.emplace_back(set, Range{first, std::min(rows_in_task, size - first)});
  }
  std::vector<std::map<int, std::vector<SortedRow>>> by_piece(pieces.size());
  for_each_on_host<SortRows>(engine, pieces.size(), [&](std::size_t piece) {
    const auto [set, range] = pieces[piece];
    for (auto i = static_cast<std::uint32_t>(range.first); i < range.end(); ++i) {
      const bragg::ScaledObservation& own = sets[set].result.observations[i];
      const auto [hkl, isym] = group.reduce({own.hkl.h, own.hkl.k, own.hkl.l});
      by_piece[piece][hkl[0]].push_back({{hkl[0], hkl[1], hkl[2], isym, batches.numbers[set][own.crystal]}, set, i});
    }
  });
  std::set<int> present;
  for (const auto& piece : by_piece) {
    for (const auto& [h, rows] : piece) present.insert(h);
  }
  const std::vector<int> values_of_h(present.begin(), present.end());
  std::vector<std::vector<SortedRow>> runs(values_of_h.size());
  for_each_on_host<SortRows>(engine, runs.size(), [&](std::size_t run) {
    for (auto& piece : by_piece) {
      const auto found = piece.find(values_of_h[run]);
      if (found != piece.end()) std::ranges::copy(std::exchange(found->second, {}), std::back_inserter(runs[run]));
    }
    std::ranges::sort(runs[run], {}, [](const SortedRow& row) { return std::tie(row.key, row.observation); });
  });
  return runs;
}

}  // namespace

std::string format_mtz(std::span<const bragg::MergedReflection> reflections, const bragg::MergeSettings& settings,
                       double wavelength, const std::string& program) {
  return format_sets({reflections}, {&wavelength, 1}, settings, program, nullptr);
}

std::string format_mtz(std::span<const MergedSet> sets, const bragg::MergeSettings& settings,
                       std::span<const bragg::KnownFlag> known_flags) {
  std::vector<Reflections> reflections(sets.size());
  std::ranges::transform(sets, reflections.begin(),
                         [](const MergedSet& set) { return Reflections(set.result.reflections); });
  const bragg::FreeFlags flags(settings.space_group, settings.cell, known_flags);
  return format_sets(reflections, wavelengths_of(sets), settings, "ewald-merge", &flags);
}

std::string format_unmerged_mtz(Engine& engine, std::span<const MergedSet> sets,
                                std::span<const model::Experiment> experiments, const bragg::MergeSettings& settings) {
  const Batches batches = list_batches(sets, experiments);
  gemmi::Mtz mtz(true);
  describe(mtz, settings, wavelengths_of(sets), "ewald-merge");
  mtz.title = "Scaled by Ewald";
  mtz.sort_order = {1, 2, 3, 4, 5};
  mtz.batches.reserve(batches.all.size());
  for (const Batch& batch : batches.all) add_header(mtz, batch, sets[batch.set]);

  const bool has_positions = !sets[0].table.x.empty() && !sets[0].table.y.empty();
  for (const auto& [label, type] :
       {std::pair{"M/ISYM", 'Y'}, {"BATCH", 'B'}, {"I", 'J'}, {"SIGI", 'Q'}, {"FRACTIONCALC", 'R'}, {"ROT", 'R'}})
    mtz.add_column(label, type, 1, -1, false);
  for (const char* label : {"XDET", "YDET"}) {
    if (has_positions) mtz.add_column(label, 'R', 1, -1, false);
  }
  mtz.add_column("LP", 'R', 1, -1, false);

  const std::vector<std::vector<SortedRow>> runs = sorted_rows(engine, sets, batches, settings.space_group);
  std::vector<std::size_t> starts{0};
  for (const std::vector<SortedRow>& run : runs) starts.push_back(starts.back() + run.size() * mtz.columns.size());
  std::vector<float> values(starts.back());
  for_each_on_host<SortRows>(engine, runs.size(), [&](std::size_t run) {
    float* next = &values[starts[run]];
    const auto put = [&](auto... numbers) { ((*next++ = static_cast<float>(numbers)), ...); };
    for (const SortedRow& row : runs[run]) {
      const model::ReflectionTable& table = sets[row.set].table;
      const bragg::ScaledObservation& own = sets[row.set].result.observations[row.observation];
      std::apply(put, row.key);
      put(own.intensity, own.sigma, own.partiality, table.phi.empty() ? 0 : own.phi);
      if (has_positions) put(table.x[own.row], table.y[own.row]);
      std::visit([&](const auto& rlp) { put(rlp.empty() ? 1 : rlp[own.row]); }, table.rlp);
    }
  });
  return with_batch_numbers(bytes_of(mtz, std::move(values)), mtz);
}

}  // namespace ewald::io
