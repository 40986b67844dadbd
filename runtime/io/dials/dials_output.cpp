#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/io/dials/refl_table.hpp"
#include "runtime/io/dials/refl_writer.hpp"
#include "runtime/io/digests.hpp"
#include "runtime/io/reflections/frame_formatter.hpp"
#include "runtime/io/reflections/frame_output.hpp"
#include "runtime/io/reflections/sweep_output.hpp"

namespace ewald::io {
namespace {

constexpr std::size_t rows_at_once = 1 << 13;

/// Frames that were not saved have none.
std::filesystem::path file_of(const FrameName& name) {
  return name.image.file.empty() ? name.image.file : std::filesystem::absolute(name.image.file);
}

/// Equal for the two files of a run, and different for runs on other images.
std::string identifier_of(const FrameName& name, std::size_t crystal) {
  const std::size_t hash = hash_of(file_of(name).string());
  return fmt::format("ewald-{:016x}-{}-{}", hash, name.number, crystal);
}

class ExptOutput final : public FrameOutput {
 public:
  explicit ExptOutput(const OutputFile& file) : file_(file) {}

  void add(const FrameName& name, const bragg::FrameResult& result) override {
    if (!result.crystals.empty() && (!detector_ || *detector_ != *result.detector)) detector_ = result.detector;
    for (std::size_t i = 0; i < result.crystals.size(); ++i) {
      experiments_.push_back({.beam = result.beam,
                              .detector = detector_,
                              .crystal = result.crystals[i].crystal,
                              .identifier = identifier_of(name, i)});
      if (!name.image.file.empty()) experiments_.back().images = {{file_of(name), name.image.index}};
    }
  }
  void close() override {
    file_.write([&](std::ostream& out) { out << format_expt(experiments_); });
  }

 private:
  const OutputFile& file_;
  std::shared_ptr<const model::Detector> detector_;
  std::vector<model::Experiment> experiments_;
};

/// What the rows of stills and of sweeps share.
struct CommonColumns {
  std::size_t id;
  int panel;
  std::array<std::int32_t, 3> hkl;
  bool is_entering;
  Vec3 predicted, observed;  // x and y in pixels, and z in frames.
  double angle;              // Radians.
  double radius;             // Of the pixels that were used.
  int first_frame, last_frame;
  Vec3 ray;
  double d, partiality, lp, qe, background;
  double i_sum, sigma_sum, i_prf, sigma_prf;
};

void put_common_columns(ReflRows& table, const CommonColumns& row, const bragg::PanelGeometry& panel,
                        double wavelength) {
  const auto or_zero = [](double value) { return std::isnan(value) ? 0 : value; };  // DIALS goes by the flags.
  const auto edge = [](double position) { return static_cast<std::int32_t>(std::floor(position)); };
  const Vec3 on_plane = panel.to_plane * row.ray, at = row.predicted;
  table.put("id", "int", static_cast<std::int32_t>(row.id));
  table.put("panel", "std::size_t", static_cast<std::uint64_t>(row.panel));
  table.put("flags", "std::size_t",
            refl_flags::predicted | (std::isnan(row.i_sum) ? 0 : refl_flags::summed) |
                (std::isnan(row.i_prf) ? 0 : refl_flags::fitted));
  table.put("entering", "bool", row.is_entering);
  table.put("miller_index", "cctbx::miller::index<>", row.hkl);
  table.put("bbox", "int6",
            std::array{edge(at.x - row.radius), edge(at.x + row.radius) + 1, edge(at.y - row.radius),
                       edge(at.y + row.radius) + 1, row.first_frame - 1, row.last_frame});
  table.put("s1", "vec3<double>", row.ray / wavelength);
  table.put("xyzcal.px", "vec3<double>", at);
  table.put("xyzcal.mm", "vec3<double>", Vec3{on_plane.x / on_plane.z, on_plane.y / on_plane.z, row.angle});
  table.put("xyzobs.px.value", "vec3<double>", row.observed);
  table.put("d", "double", row.d);
  table.put("partiality", "double", row.partiality);
  table.put("lp", "double", row.lp);
  table.put("qe", "double", row.qe);
  table.put("background.mean", "double", row.background);
  table.put("intensity.sum.value", "double", or_zero(row.i_sum));
  table.put("intensity.sum.variance", "double", or_zero(row.sigma_sum * row.sigma_sum));
  table.put("intensity.prf.value", "double", or_zero(row.i_prf));
  table.put("intensity.prf.variance", "double", or_zero(row.sigma_prf * row.sigma_prf));
}

void put_row(ReflRows& table, std::size_t first_id, const bragg::FrameResult& result, std::size_t i,
             const bragg::PanelGeometry& panel) {
  const bragg::Reflection& r = result.reflections[i];
  const bragg::Measurement& m = result.measurements[i];
  const Vec3 position{r.x, r.y, 0}, shift = std::isnan(m.shift_x + m.shift_y) ? Vec3{} : Vec3{m.shift_x, m.shift_y, 0};
  const Vec3 ray = bragg::to_ray(panel, {r.x, r.y});
  const double qe = bragg::quantum_efficiency(panel, ray);
  put_common_columns(table,
                     {.id = first_id + r.crystal,
                      .panel = r.panel,
                      .hkl = {r.h, r.k, r.l},
                      .is_entering = false,
                      .predicted = position,
                      .observed = position + shift,
                      .angle = 0,
                      .radius = result.radii.outer,
                      .first_frame = 1,
                      .last_frame = 1,
                      .ray = ray,
                      .d = r.d,
                      .partiality = r.partiality,
                      .lp = r.rlp * qe,
                      .qe = qe,
                      .background = m.background,
                      .i_sum = m.i_sum,
                      .sigma_sum = m.sigma_sum,
                      .i_prf = m.i_prf,
                      .sigma_prf = m.sigma_prf},
                     panel, result.beam.wavelength);
  table.put("delpsical.rad", "double", double{r.dpsi});
  table.end_row();
}

/// Its crystals have the ids from `first_id` on.
struct Still {
  bragg::FrameResult result;
  std::size_t first_id;
};

ReflRows rows_of_stills(std::span<const Still> stills, std::size_t count) {
  ReflRows rows(count);
  for (const auto& [result, first_id] : stills) {
    const std::vector<bragg::PanelGeometry> panels = bragg::to_geometry(*result.detector, result.beam);
    for (std::size_t i = 0; i < result.reflections.size(); ++i) {
      if (is_measured(result.measurements[i])) put_row(rows, first_id, result, i, panels[result.reflections[i].panel]);
    }
  }
  return rows;
}

struct FormatRefl {
  static constexpr char name[] = "bragg.format_refl";
  static constexpr double seconds = 2e-3;
};

/// Each task formats some frames and writes them to their place.
class ReflOutput final : public FrameOutput {
 public:
  ReflOutput(Engine& engine, const OutputFile& file)
      : max_stills_(engine.workers().cuda > 0 ? 4 : 1), writer_(file), formatter_(engine, [](bool /*is_written*/) {}) {}

  void add(const FrameName& name, const bragg::FrameResult& result) override {
    if (result.crystals.empty()) return;
    stills_.push_back({result, identifiers_.size()});
    rows_ += std::ranges::count_if(result.measurements, bragg::is_measured);
    for (std::size_t i = 0; i < result.crystals.size(); ++i) identifiers_.push_back(identifier_of(name, i));
    if (rows_ >= rows_at_once || stills_.size() == max_stills_) submit();
  }

  void close() override {
    submit();
    formatter_.finish();
    writer_.close(identifiers_);
  }

 private:
  void submit() {
    formatter_.add([this, stills = std::exchange(stills_, {}), first = writer_.reserve(rows_), count = rows_] {
      writer_.write(first, rows_of_stills(stills, count));
      return true;
    });
    rows_ = 0;
  }

  std::size_t max_stills_;  // In a task. Fewer and longer writes matter only at the pace of a GPU.
  ReflWriter writer_;
  FrameFormatter<FormatRefl, bool> formatter_;
  std::vector<Still> stills_;
  std::size_t rows_ = 0;  // Of those.
  std::vector<std::string> identifiers_;
};

/// The listed passages, which are the table's rows from `first_row` on.
ReflRows rows_of_sweep(std::span<const bragg::SweepResult> sweeps, FitShares shares, std::size_t id,
                       std::span<const std::uint32_t> listed, std::uint64_t first_row) {
  const bragg::SweepResult& result = sweeps[id];
  const model::Experiment& experiment = result.experiment;
  const std::vector<bragg::PanelGeometry> panels = bragg::to_geometry(*experiment.detector, experiment.beam);
  const double sense =
      experiment.sweep.step < 0 ? -1 : 1;  // The .expt file turns such a sweep about the opposite axis.
  ReflRows table(listed.size());
  for (std::uint64_t row = first_row; const std::uint32_t i : listed) {
    const bragg::SweepPassage& p = result.passages[i];
    const bragg::Combined& c = result.combined[i];
    const Vec3 position{p.x, p.y, p.z}, ray = bragg::to_ray(panels[p.panel], {p.x, p.y});
    const double qe = bragg::quantum_efficiency(panels[p.panel], ray);
    const double partiality = c.partiality > 0 ? c.partiality : NAN;
    put_common_columns(table,
                       {.id = id,
                        .panel = p.panel,
                        .hkl = {p.h, p.k, p.l},
                        .is_entering = sense * dot(ray, cross(experiment.beam.direction, experiment.sweep.axis)) < 0,
                        .predicted = position,
                        .observed = position,
                        .angle = sense * experiment.sweep.angle_at(p.z) * degree,
                        .radius = result.radii.outer,
                        .first_frame = p.first_frame,
                        .last_frame = p.last_frame,
                        .ray = ray,
                        .d = p.d,
                        .partiality = c.partiality,
                        .lp = p.rlp * qe,
                        .qe = qe,
                        .background = c.background,
                        .i_sum = c.i_sum,
                        .sigma_sum = c.sigma_sum,
                        .i_prf = c.i_prf / partiality,  // DIALS's fit is of the whole reflection.
                        .sigma_prf = c.sigma_prf / partiality},
                       panels[p.panel], experiment.beam.wavelength);
    table.put("zeta", "double", sense * p.zeta);
    table.put("partial_id", "std::size_t", row++);
    table.put("ewald.flux", "double", double{c.flux});
    table.put("ewald.fit_share", "double", static_cast<double>(fit_share_of(sweeps, shares, id, i)));
    table.end_row();
  }
  return table;
}

}  // namespace

std::unique_ptr<FrameOutput> open_expt(const OutputFile& file) { return std::make_unique<ExptOutput>(file); }
std::unique_ptr<FrameOutput> open_refl(Engine& engine, const OutputFile& file) {
  return std::make_unique<ReflOutput>(engine, file);
}

void write_refl(const OutputFile& output, std::span<const bragg::SweepResult> sweeps, FitShares shares) {
  ReflWriter table(output);
  std::vector<std::string> identifiers;
  for (const bragg::SweepResult& sweep : sweeps) {
    const std::vector<std::uint32_t> listed =
        sweep.combined.empty() ? std::vector<std::uint32_t>{} : listed_passages(sweep);
    for (std::size_t first = 0; first < listed.size(); first += rows_at_once) {
      const auto own = std::span(listed).subspan(first, std::min(rows_at_once, listed.size() - first));
      table.add(rows_of_sweep(sweeps, shares, identifiers.size(), own, table.rows()));
    }
    identifiers.push_back(sweep.experiment.identifier);
  }
  table.close(identifiers);
}

}  // namespace ewald::io
