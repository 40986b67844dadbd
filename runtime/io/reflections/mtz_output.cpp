#include <fmt/core.h>

#include <gemmi/mtz.hpp>

#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>
#include <tuple>
#include <utility>

#include "runtime/bragg/scale/amplitudes.hpp"
#include "runtime/engine/host_loop.hpp"
#include "runtime/io/reflections/frame_formatter.hpp"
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

constexpr std::size_t record_bytes = 80;

/// The records that follow the rows. gemmi finds the columns' ranges from `extremes`, a few rows that have them. Its
/// BATCH records count from 1, and again for each dataset, where they should list the batches' numbers once.
std::string trailing_header(gemmi::Mtz& mtz, std::vector<float> extremes, std::size_t rows) {
  constexpr std::size_t per_record = 12;
  const std::string bytes = bytes_of(mtz, std::move(extremes));
  std::string header;
  std::size_t at = record_bytes + sizeof(float) * mtz.data.size();
  for (; bytes.compare(at, 4, "END ") != 0; at += record_bytes) {
    if (bytes.compare(at, 5, "NCOL ") == 0) {
      header += fmt::format("{:80}", fmt::format("NCOL {:8} {:12} {:8}", mtz.columns.size(), rows, mtz.batches.size()));
    } else if (bytes.compare(at, 6, "BATCH ") != 0) {
      header.append(bytes, at, record_bytes);
    }
  }
  for (std::size_t first = 0; first < mtz.batches.size(); first += per_record) {
    std::string line = "BATCH ";
    for (std::size_t i = first; i < std::min(first + per_record, mtz.batches.size()); ++i)
      line += fmt::format("{:6}", mtz.batches[i].number);
    header += fmt::format("{:80}", line);
  }
  return header.append(bytes, at);
}

/// It tells at which word the header starts: in 32 bits, or else in 64 after the mark of little-endian numbers.
std::string first_record(std::size_t values) {
  const auto start = static_cast<std::int64_t>(values + record_bytes / sizeof(float) + 1);
  const std::int32_t short_start = start > INT32_MAX ? -1 : static_cast<std::int32_t>(start);
  std::string record = "MTZ ....DA";
  record.resize(record_bytes);
  std::memcpy(&record[4], &short_start, sizeof short_start);
  if (short_start < 0) std::memcpy(&record[12], &start, sizeof start);
  return record;
}

struct SortRows {
  static constexpr char name[] = "bragg.sort_unmerged";
  static constexpr double seconds = 0.01;
};

/// The file's rows for some observations, in runs of one H.
class RowPiece {
 public:
  RowPiece() = default;
  RowPiece(const MergedSet& set, std::span<const bragg::ScaledObservation> observations, std::span<const int> batches,
           const model::SpaceGroup& group, std::size_t width, bool has_positions)
      : width_(width), values_(observations.size() * width) {
    std::vector<model::SpaceGroup::Reduced> reduced(observations.size());
    std::ranges::transform(observations, reduced.begin(), [&](const bragg::ScaledObservation& own) {
      return group.reduce({own.hkl.h, own.hkl.k, own.hkl.l});
    });
    const auto h_of = [](const model::SpaceGroup::Reduced& own) { return own.hkl[0]; };
    const auto [least, most] = std::ranges::minmax(reduced, {}, h_of);
    first_h_ = h_of(least);
    starts_.resize(h_of(most) - first_h_ + 2);
    for (const auto& own : reduced) ++starts_[h_of(own) - first_h_ + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    std::vector<std::size_t> places = starts_;
    const model::ReflectionTable& table = set.table;
    for (std::size_t i = 0; i < observations.size(); ++i) {
      const bragg::ScaledObservation& own = observations[i];
      const auto [hkl, isym] = reduced[i];
      float* next = &values_[width * places[hkl[0] - first_h_]++];
      const auto put = [&](auto... numbers) { ((*next++ = static_cast<float>(numbers)), ...); };
      put(hkl[0], hkl[1], hkl[2], isym, batches[own.crystal]);
      put(own.intensity, own.sigma, own.partiality, table.phi.empty() ? 0 : own.phi);
      if (has_positions) put(table.x[own.row], table.y[own.row]);
      std::visit([&](const auto& rlp) { put(rlp.empty() ? 1 : rlp[own.row]); }, table.rlp);
    }
  }

  int first_h() const { return first_h_; }
  int end_h() const { return first_h_ + static_cast<int>(starts_.size()) - 1; }
  std::span<const float> run_of(int h) const {
    if (h < first_h() || h >= end_h()) return {};
    return {values_.data() + width_ * starts_[h - first_h_], values_.data() + width_ * starts_[h - first_h_ + 1]};
  }

  /// The rows that have the least and the greatest value of each column, and of the resolution.
  std::vector<float> extremes(const gemmi::UnitCell& cell) const {
    struct Extremes {
      void offer(double value, const float* row) {
        if (value < min) std::tie(min, of_min) = std::pair(value, row);
        if (value > max) std::tie(max, of_max) = std::pair(value, row);
      }
      const float *of_min, *of_max;
      double min = HUGE_VAL, max = -HUGE_VAL;
    };
    std::vector<Extremes> all(width_ + 1, {values_.data(), values_.data()});
    for (const float* row = values_.data(); row != values_.data() + values_.size(); row += width_) {
      for (std::size_t column = 0; column < width_; ++column) all[column].offer(row[column], row);
      all[width_].offer(cell.calculate_1_d2_double(row[0], row[1], row[2]), row);
    }
    std::vector<float> rows;
    for (const Extremes& own : all) {
      for (const float* row : {own.of_min, own.of_max}) rows.insert(rows.end(), row, row + width_);
    }
    return rows;
  }

 private:
  std::size_t width_ = 0;
  std::vector<float> values_;
  int first_h_ = 0;
  std::vector<std::size_t> starts_;
};

/// All rows of one H, by K, L, M/ISYM and BATCH, and then in their order.
std::vector<float> sorted_run(std::span<const RowPiece> pieces, int h, std::size_t width) {
  constexpr int index_bits = 17, isym_bits = 8, batch_bits = 20, index_offset = 1 << (index_bits - 1);
  std::vector<const float*> rows;
  std::vector<std::pair<std::uint64_t, std::uint32_t>> order;
  for (const RowPiece& piece : pieces) {
    const std::span<const float> run = piece.run_of(h);
    for (std::size_t first = 0; first < run.size(); first += width) {
      const float* const row = rows.emplace_back(&run[first]);
      const auto field = [row](int column, int offset) {
        return static_cast<std::uint64_t>(static_cast<std::int64_t>(row[column]) + offset);
      };
      const std::uint64_t indices = field(1, index_offset) << index_bits | field(2, index_offset);
      order.emplace_back((indices << isym_bits | field(3, 0)) << batch_bits | field(4, 0), order.size());
    }
  }
  std::ranges::stable_sort(order, {}, &std::pair<std::uint64_t, std::uint32_t>::first);
  std::vector<float> values(rows.size() * width);
  for (float* next = values.data(); const auto& [key, place] : order) next = std::copy_n(rows[place], width, next);
  return values;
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

void write_unmerged_mtz(Engine& engine, std::ostream& out, std::span<const MergedSet> sets,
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

  constexpr std::size_t rows_in_task = 1 << 15;
  const std::size_t width = mtz.columns.size();
  std::vector<std::pair<std::size_t, std::span<const bragg::ScaledObservation>>> shares;  // With their set.
  std::size_t rows = 0;
  for (std::size_t set = 0; set < sets.size(); ++set) {
    const std::span all(sets[set].result.observations);
    for (std::size_t first = 0; first < all.size(); first += rows_in_task)
      shares.emplace_back(set, all.subspan(first, std::min(rows_in_task, all.size() - first)));
    rows += all.size();
  }
  std::vector<RowPiece> pieces(shares.size());
  std::vector<std::vector<float>> extremes(shares.size());
  for_each_on_host<SortRows>(engine, shares.size(), [&](std::size_t i) {
    const auto [set, observations] = shares[i];
    pieces[i] = {sets[set], observations, batches.numbers[set], settings.space_group, width, has_positions};
    extremes[i] = pieces[i].extremes(mtz.cell);
  });

  out << first_record(rows * width);
  FrameFormatter<SortRows, std::vector<float>> runs(engine, [&](const std::vector<float>& values) {
    out.write(reinterpret_cast<const char*>(values.data()),
              static_cast<std::streamsize>(sizeof(float) * values.size()));
  });
  int first_h = INT_MAX, end_h = INT_MIN;
  std::vector<float> all_extremes;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    first_h = std::min(first_h, pieces[i].first_h());
    end_h = std::max(end_h, pieces[i].end_h());
    all_extremes.insert(all_extremes.end(), extremes[i].begin(), extremes[i].end());
  }
  for (int h = first_h; h < end_h; ++h) runs.add([&pieces, h, width] { return sorted_run(pieces, h, width); });
  const std::string header = trailing_header(mtz, std::move(all_extremes), rows);
  runs.finish();
  out << header;
}

}  // namespace ewald::io
