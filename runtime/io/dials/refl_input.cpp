// Takes DIALS's integrated reflections, of stills or of sweeps, to Ewald's columns.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/io/dials/expt.hpp"
#include "runtime/io/dials/refl_table.hpp"
#include "runtime/io/reflections/observation_input.hpp"

namespace ewald::io {
namespace {

using Column = ObservationInput::Column;
using ValueOfRow = std::function<double(std::size_t)>;

/// What the readers of the columns share.
struct ArrangedTable {
  explicit ArrangedTable(const std::filesystem::path& file) : table(file) {}

  ReflTable table;
  std::vector<std::uint32_t> rows;  // By experiment, and in a sweep by frame. Those of no experiment are left out.
  std::vector<float> phi;           // Of sweeps, in the file's order.
};

bool are_on_one_image(const model::Experiment& a, const model::Experiment& b) {
  return a.images.size() == 1 && b.images.size() == 1 && a.images[0].file == b.images[0].file &&
         a.images[0].index == b.images[0].index;
}

class ReflReader {
 public:
  ReflReader(const std::filesystem::path& file, std::filesystem::path expt)
      : shared_(std::make_shared<ArrangedTable>(file)), expt_(std::move(expt)), input_{.name = file.string()} {}

  ObservationInput open(bool with_positions) {
    if (table_.rows() == 0) return std::move(input_);
    group_by_experiment();
    are_sweeps_ = expt_.empty() ? has_turning_crystals() : lists_sweeps();
    for (std::uint32_t i = 0; i < groups_.size(); ++i) {
      if (are_sweeps_)
        list_sweep(i);
      else
        list_still(i);
    }
    provide_indices();
    provide_intensities();
    provide_corrections();
    if (are_sweeps_)
      provide_sweep_columns();
    else
      provide_still_columns();
    if (expt_.empty()) provide_if_present(Column::d, "d");
    if (with_positions && table_.has("xyzcal.px")) {
      const auto position = table_.column<Vec3>("xyzcal.px");
      provide(Column::x, [=](std::size_t row) { return position(row).x; });
      provide(Column::y, [=](std::size_t row) { return position(row).y; });
    }
    if (with_positions || input_.lacks_corrections) provide_panels();
    table_.drop_pages();
    return std::move(input_);
  }

 private:
  void group_by_experiment() {
    const auto id_of = table_.column<std::int32_t>("id");
    std::vector<std::uint32_t>& rows = shared_->rows;
    rows.reserve(table_.rows());
    for (std::uint32_t row = 0; row < table_.rows(); ++row) {
      if (id_of(row) >= 0) rows.push_back(row);
    }
    input_.unassigned_rows = table_.rows() - rows.size();
    if (!std::ranges::is_sorted(rows, {}, id_of)) std::ranges::stable_sort(rows, {}, id_of);

    const std::vector<model::Experiment> listed = expt_.empty() ? std::vector<model::Experiment>{} : read_expt(expt_);
    std::map<std::string_view, const model::Experiment*> by_identifier;
    for (const model::Experiment& experiment : listed) by_identifier[experiment.identifier] = &experiment;
    const auto experiment_of = [&](std::size_t id) {
      if (listed.empty()) return unknown_experiment();
      const auto& identifiers = table_.identifiers();
      if (!identifiers.contains(id) && id < listed.size()) return listed[id];
      const auto found = identifiers.contains(id) ? by_identifier.find(identifiers.at(id)) : by_identifier.end();
      if (found == by_identifier.end())
        table_.fail(fmt::format("the experiment with id {} is not in {}", id, expt_.string()));
      return *found->second;
    };
    for (auto first = rows.begin(), end = first; first != rows.end(); first = end) {
      end = std::find_if(first, rows.end(), [&](std::uint32_t row) { return id_of(row) != id_of(*first); });
      groups_.emplace_back(first, end);
      input_.experiments.push_back(experiment_of(id_of(*first)));
    }
  }

  bool lists_sweeps() const {
    const auto sweeps = std::ranges::count_if(input_.experiments, &model::Experiment::is_sweep);
    if (sweeps > 0 && sweeps < std::ssize(input_.experiments))
      table_.fail("it holds both sweeps and stills, which cannot be merged together");
    return sweeps > 0;
  }

  /// The reflections of a still all have one angle and one z.
  bool has_turning_crystals() const {
    for (const char* name : {"xyzcal.mm", "xyzcal.px"}) {
      if (!table_.has(name)) continue;
      const auto differs = [position = table_.column<Vec3>(name)](std::uint32_t a, std::uint32_t b) {
        return std::abs(position(a).z - position(b).z) > 0;
      };
      for (const std::span<std::uint32_t> rows : groups_) {
        if (std::ranges::adjacent_find(rows, differs) != rows.end()) return true;
      }
    }
    return false;
  }

  void list_still(std::uint32_t i) {
    const bool shares_frame = i > 0 && are_on_one_image(input_.experiments[i - 1], input_.experiments[i]);
    const std::int64_t frame = (i == 0 ? 0 : input_.crystals.back().frame) + (shares_frame ? 0 : 1);
    input_.crystals.push_back({frame, static_cast<std::uint32_t>(groups_[i].size()), shares_frame, false, i});
  }

  void list_sweep(std::uint32_t i) {
    const model::Sweep& sweep = input_.experiments[i].sweep;
    const bool has_scan = input_.experiments[i].is_sweep();
    if (!table_.has("xyzcal.px")) table_.fail("the column 'xyzcal.px' is missing, which tells a sweep's frames");
    if (!has_scan && !table_.has("xyzcal.mm"))
      table_.fail("this is a sweep without the angles of 'xyzcal.mm'; give its .expt file");
    const auto in_pixels = table_.column<Vec3>("xyzcal.px"),
               in_mm = has_scan ? in_pixels : table_.column<Vec3>("xyzcal.mm");
    // A reflection may peak beyond the scan.
    const double first = has_scan ? sweep.first_frame : -1e9, last = has_scan ? first + sweep.frames - 1 : 1e9;
    const auto frame_of = [&](std::uint32_t row) {
      return static_cast<std::int64_t>(std::fmin(std::fmax(std::floor(in_pixels(row).z) + 1, first), last));
    };
    std::ranges::stable_sort(groups_[i], {}, frame_of);
    shared_->phi.resize(table_.rows());
    for (const std::uint32_t row : groups_[i]) {
      shared_->phi[row] = static_cast<float>(has_scan ? sweep.angle_at(in_pixels(row).z) : in_mm(row).z / degree);
      const bool starts_sweep = row == groups_[i].front();
      if (starts_sweep || input_.crystals.back().frame != frame_of(row))
        input_.crystals.push_back({frame_of(row), 0, false, starts_sweep, i});
      ++input_.crystals.back().count;
    }
  }

  void provide(Column column, const ValueOfRow& value_of) {
    input_.read[column] = [shared = shared_, value_of](ObservationInput::Target target) {
      std::visit([&](auto out) { std::ranges::transform(shared->rows, out.begin(), value_of); }, target);
      shared->table.drop_pages();
    };
  }
  void provide_if_present(Column column, const char* name) {
    if (table_.has(name)) provide(column, table_.column<double>(name));
  }

  void provide_indices() {
    const auto index_of = table_.column<std::array<std::int32_t, 3>>("miller_index");
    input_.read_hkl = [shared = shared_, index_of](std::span<model::Hkl> out) {
      for (std::size_t i = 0; i < out.size(); ++i) {
        const auto [h, k, l] = index_of(shared->rows[i]);
        out[i] = {static_cast<std::int16_t>(h), static_cast<std::int16_t>(k), static_cast<std::int16_t>(l)};
        if (out[i].h != h || out[i].k != k || out[i].l != l)
          shared->table.fail("an index must lie within 32767 of zero");
      }
      shared->table.drop_pages();
    };
  }

  void provide_intensities() {
    const auto flags = table_.column<std::uint64_t>("flags");
    const auto has_any = [&](const std::string& kind, std::uint64_t flag) {
      return table_.has(kind + "value") &&
             std::ranges::any_of(shared_->rows, [&](std::uint32_t row) { return (flags(row) & flag) != 0; });
    };
    const auto provide_pair = [&](Column intensity, Column sigma, const std::string& kind, std::uint64_t flag) {
      // For a sweep, DIALS's fit is of the whole reflection, and its sum of the part that was recorded.
      const bool is_whole = flag == refl_flags::fitted && are_sweeps_ && table_.has("partiality");
      const auto value = table_.column<double>(kind + "value"), variance = table_.column<double>(kind + "variance");
      const auto partiality = is_whole ? table_.column<double>("partiality") : value;
      const auto recorded_share = [=](std::size_t row) -> double {
        if ((flags(row) & (flag | refl_flags::overloaded | refl_flags::excluded_in_scaling)) != flag) return NAN;
        return is_whole ? partiality(row) : 1;
      };
      provide(intensity, [=](std::size_t row) { return recorded_share(row) * value(row); });
      provide(sigma, [=](std::size_t row) { return recorded_share(row) * std::sqrt(variance(row)); });
    };
    const std::string fit = "intensity.prf.", sum = "intensity.sum.";
    const bool has_fits = has_any(fit, refl_flags::fitted), has_sums = has_any(sum, refl_flags::summed);
    if (!has_fits && !has_sums) table_.fail("none of its reflections is integrated");
    provide_pair(Column::intensity, Column::sigma, has_fits ? fit : sum,
                 has_fits ? refl_flags::fitted : refl_flags::summed);
    if (has_fits && has_sums) provide_pair(Column::i_sum, Column::sigma_sum, sum, refl_flags::summed);
  }

  void provide_corrections() {
    if (table_.has("lp")) {
      const char* efficiency = table_.has("qe") ? "qe" : "dqe";  // Its name in older files.
      const auto lp = table_.column<double>("lp");
      if (!table_.has(efficiency)) return provide(Column::rlp, lp);
      return provide(Column::rlp,
                     [lp, qe = table_.column<double>(efficiency)](std::size_t row) { return lp(row) / qe(row); });
    }
    input_.lacks_corrections = true;
    provide(Column::rlp, [](std::size_t /*row*/) { return 1.0; });
  }

  void provide_panels() {
    if (!table_.has("panel")) return;
    input_.read_panel = [shared = shared_, panel = table_.column<std::uint64_t>("panel")](std::span<std::int16_t> out) {
      for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = static_cast<std::int16_t>(std::min<std::uint64_t>(panel(shared->rows[i]), INT16_MAX));
    };
  }

  void provide_sweep_columns() {
    provide(Column::phi, [&phi = shared_->phi](std::size_t row) { return phi[row]; });
    provide_if_present(Column::partiality, "partiality");
    provide_if_present(Column::flux, "ewald.flux");
    provide_if_present(Column::fit_share, "ewald.fit_share");
  }

  void provide_still_columns() {
    provide_if_present(Column::background, "background.mean");
    provide_if_present(Column::partiality, "partiality");
    // Where DIALS has no model of a still's partialities, it writes none, or 1 in every row.
    const bool has_partialities = table_.has("partiality") && std::ranges::any_of(
                                                                  shared_->rows, [](double own) { return own < 1; },
                                                                  table_.column<double>("partiality"));
    const bool has_mosaic_models = std::ranges::any_of(
        input_.experiments, [](const model::Experiment& own) { return own.crystal && own.crystal->mosaic; });
    if (!table_.has("delpsical.rad") || !(has_partialities || has_mosaic_models)) return;
    provide(Column::dpsi, table_.column<double>("delpsical.rad"));
    input_.lacks_partiality = !has_partialities;
    if (input_.lacks_partiality) provide(Column::partiality, [](std::size_t /*row*/) { return 1.0; });
  }

  std::shared_ptr<ArrangedTable> shared_;
  const ReflTable& table_ = shared_->table;
  std::filesystem::path expt_;
  ObservationInput input_;
  std::vector<std::span<std::uint32_t>> groups_;  // The rows of each of the input's experiments.
  bool are_sweeps_ = false;
};

}  // namespace

ObservationInput open_refl_input(const std::filesystem::path& file, const std::filesystem::path& expt,
                                 bool with_positions) {
  return ReflReader(file, expt).open(with_positions);
}

}  // namespace ewald::io
