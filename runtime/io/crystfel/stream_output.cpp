#include "runtime/io/crystfel/stream_output.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <iterator>

#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/io/crystfel/geom_file.hpp"
#include "runtime/io/reflections/frame_formatter.hpp"
#include "runtime/io/writeback.hpp"

namespace ewald::io {
namespace {

using bragg::FrameResult;

constexpr double angstroms_in_nm = 10, mm_in_m = 1000;

/// CrystFEL's beam travels along z, and by default its merging takes the electric field to lie along x.
Mat3 to_crystfel(const model::Beam& beam) {
  const Vec3 z = unit(beam.direction), across = cross(beam.polarization_normal, z);
  const Vec3 x = length(across) > 0 ? unit(across) : perpendicular(z);
  return from_rows(x, cross(z, x), z);
}

/// CrystFEL knows no parallax, so the panel moves to the depth at which it absorbs a typical ray.
Vec3 corner_of(const bragg::PanelGeometry& panel) {
  const Vec3 ray = bragg::to_ray(panel, {panel.width / 4.0, panel.height / 4.0}), normal = unit(panel.normal);
  const bragg::Point shift = bragg::parallax_shift(panel, ray);
  const double sine = length(cross(ray, normal));
  return panel.origin + (sine > 0 ? std::hypot(shift.x, shift.y) / sine * dot(ray, normal) : 0) * normal;
}

/// What the stream's one geometry says, or would say if this frame were the first.
struct Placement {
  explicit Placement(const FrameResult& result)
      : turn(to_crystfel(result.beam)), panels(bragg::to_geometry(*result.detector, result.beam)) {
    for (const bragg::PanelGeometry& panel : panels)
      mean_corner = mean_corner + turn * corner_of(panel) / static_cast<double>(panels.size());
  }
  Mat3 turn;
  std::vector<bragg::PanelGeometry> panels;
  Vec3 mean_corner{};  // mm
};

std::string geometry_section(const FrameName& name, const FrameResult& result, const Placement& placement) {
  const model::Panel& first = result.detector->panels[0];
  std::string text = fmt::format(
      "----- Begin geometry file -----\nwavelength = {:.7f} A\nclen = {:.7f} m\n{}flag_lessthan = {:.0f}\n"
      "flag_morethan = {:.0f}\n",
      result.beam.wavelength, placement.mean_corner.z / mm_in_m,
      name.image.index ? "data = /entry/data/data\ndim0 = %\ndim1 = ss\ndim2 = fs\n" : "", first.trusted_min,
      first.trusted_max);
  const auto direction = [&](Vec3 v) {
    const Vec3 turned = placement.turn * v;
    return fmt::format("{:+.7f}x {:+.7f}y {:+.7f}z", turned.x + 0.0, turned.y + 0.0, turned.z + 0.0);
  };
  std::string defaults;  // They hold for the panels that follow them.
  for (std::size_t i = 0; i < placement.panels.size(); ++i) {
    const bragg::PanelGeometry& panel = placement.panels[i];
    const std::string own =
        fmt::format("res = {:.4f}\nadu_per_photon = {:g}\n", mm_in_m / panel.pixel_fast, panel.gain);
    if (std::exchange(defaults, own) != own) text += own;
    const Vec3 corner = placement.turn * corner_of(panel);
    text += fmt::format(
        "p{0}/min_fs = {1}\np{0}/max_fs = {2}\np{0}/min_ss = {3}\np{0}/max_ss = {4}\np{0}/fs = {5}\np{0}/ss = {6}\n"
        "p{0}/corner_x = {7:.4f}\np{0}/corner_y = {8:.4f}\np{0}/coffset = {9:.7f}\n",
        i, panel.image_x, panel.image_x + panel.width - 1, panel.image_y, panel.image_y + panel.height - 1,
        direction(panel.fast), direction(panel.pixel_slow / panel.pixel_fast * panel.slow), corner.x / panel.pixel_fast,
        corner.y / panel.pixel_fast, (corner.z - placement.mean_corner.z) / mm_in_m);
  }
  return text + "----- End geometry file -----\n";
}

/// CrystFEL's centring R means rhombohedral axes, and H the hexagonal ones of that lattice.
std::string lattice_lines(const model::SpaceGroup& group) {
  constexpr std::pair<int, const char*> last_numbers[] = {{2, "triclinic"},    {15, "monoclinic"}, {74, "orthorhombic"},
                                                          {142, "tetragonal"}, {194, "hexagonal"}, {230, "cubic"}};
  std::string_view type =
      std::ranges::find_if(last_numbers, [&](auto own) { return group.number() <= own.first; })->second;
  char centring = group.centring() == 'R' ? 'H' : group.centring(), unique_axis = '*';
  if (type == "monoclinic" || type == "tetragonal" || type == "hexagonal") {
    for (int axis = 0; axis < 3; ++axis) {
      const auto keeps_axis = [&](const Mat3& turn) {
        return type == "monoclinic" ? turn.row[axis][axis] > 0 : turn.row[axis][axis] != 0;
      };
      if (std::ranges::all_of(group.rotations(), keeps_axis)) unique_axis = "abc"[axis];
    }
  }
  if (type == "hexagonal" && unique_axis == '*') {
    type = "rhombohedral";
    centring = 'R';
  }
  return fmt::format("lattice_type = {}\ncentering = {}\nunique_axis = {}\n", type, centring, unique_axis);
}

std::string cell_section(const model::UnitCell& cell, const model::SpaceGroup& group) {
  return fmt::format(
      "----- Begin unit cell -----\nCrystFEL unit cell file version 1.0\n\n{}a = {:.3f} A\nb = {:.3f} A\nc = {:.3f} A\n"
      "al = {:.3f} deg\nbe = {:.3f} deg\nga = {:.3f} deg\n----- End unit cell -----\n",
      lattice_lines(group), cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma);
}

/// From 1/d in 1/Å.
std::string resolution_text(double q) {
  return fmt::format("{:.4f} nm^-1 or {:.4f} A", q * angstroms_in_nm, q > 0 ? 1 / q : INFINITY);
}

/// `shift` is of the detector, since the first frame.
std::string crystal_section(const FrameResult& result, int number, const Placement& placement, Vec3 shift) {
  constexpr double sigmas_in_radius = 2.33;  // CrystFEL's radius holds 98 % of the spots.
  std::string rows;
  int listed = 0, saturated = 0;
  double q_max = 0, q_sum = 0;
  for (std::size_t i = 0; i < result.reflections.size(); ++i) {
    const bragg::Reflection& r = result.reflections[i];
    const bragg::Measurement& m = result.measurements[i];
    if (r.crystal != number || !is_measured(m)) continue;
    const bragg::PanelGeometry& panel = placement.panels[r.panel];
    const bool is_fitted = !std::isnan(m.i_prf);
    fmt::format_to(std::back_inserter(rows),
                   "{:4} {:4} {:4} {:10.2f} {:10.2f}       0.00 {:10.2f} {:7.2f} {:7.2f} p{}\n", r.h, r.k, r.l,
                   is_fitted ? m.i_prf : m.i_sum, is_fitted ? m.sigma_prf : m.sigma_sum, m.background,
                   panel.image_x + r.x, panel.image_y + r.y, r.panel);
    ++listed;
    saturated += m.is_saturated ? 1 : 0;
    q_max = std::max(q_max, 1 / r.d);
    q_sum += 1 / r.d;
  }

  const model::Crystal& crystal = result.crystals[number].crystal;
  const model::UnitCell cell = crystal.cell();
  std::string text = fmt::format(
      "--- Begin crystal\nCell parameters {:.5f} {:.5f} {:.5f} nm, {:.5f} {:.5f} {:.5f} deg\n",
      cell.a / angstroms_in_nm, cell.b / angstroms_in_nm, cell.c / angstroms_in_nm, cell.alpha, cell.beta, cell.gamma);
  const Mat3 reciprocal = angstroms_in_nm * placement.turn * crystal.reciprocal();
  for (int axis = 0; axis < 3; ++axis) {
    const Vec3 v = reciprocal.column(axis);
    text += fmt::format("{}star = {:+.7f} {:+.7f} {:+.7f} nm^-1\n", "abc"[axis], v.x, v.y, v.z);
  }
  const model::Mosaic mosaic = crystal.mosaic.value_or(model::Mosaic());
  const double radius = sigmas_in_radius * (mosaic.sigma0 + mosaic.eta * q_sum / std::max(listed, 1));
  return text + fmt::format(
                    "{}profile_radius = {:.5f} nm^-1\npredict_refine/det_shift x = {:.3f} y = {:.3f} mm\n"
                    "diffraction_resolution_limit = {}\nnum_reflections = {}\nnum_saturated_reflections = {}\n"
                    "num_implausible_reflections = 0\nReflections measured after indexing\n"
                    "   h    k    l          I   sigma(I)       peak background  fs/px  ss/px panel\n"
                    "{}End of reflections\n--- End crystal\n",
                    lattice_lines(crystal.space_group), radius * angstroms_in_nm, shift.x, shift.y,
                    resolution_text(q_max), listed, saturated, rows);
}

std::string chunk_of(const FrameName& name, const FrameResult& result, Vec3 first_corner) {
  const Placement placement(result);
  std::string peaks;
  double q_max = 0;
  for (const bragg::Spot& spot : result.spots) {
    const bragg::PanelGeometry& panel = placement.panels[spot.panel];
    const double q = length(bragg::to_ray(panel, {spot.x, spot.y}) - result.beam.direction) / result.beam.wavelength;
    q_max = std::max(q_max, q);
    fmt::format_to(std::back_inserter(peaks), "{:7.2f} {:7.2f} {:10.2f}  {:10.2f}   p{}\n", panel.image_x + spot.x,
                   panel.image_y + spot.y, q * angstroms_in_nm, spot.intensity, spot.panel);
  }
  // CrystFEL takes only its own names for the indexer, and "file" is that for another program's solutions.
  std::string text = fmt::format(
      "----- Begin chunk -----\nImage filename: {}\nEvent: //{}\nImage serial number: {}\nhit = {:d}\nindexed_by = {}\n"
      "photon_energy_eV = {:.6f}\nbeam_divergence = 0.00e+00 rad\nbeam_bandwidth = 1.00e-08 (fraction)\n"
      "average_camera_length = {:.6f} m\nnum_peaks = {}\npeak_resolution = {}\nPeaks from peak search\n"
      "  fs/px   ss/px (1/d)/nm^-1   Intensity  Panel\n{}End of peak list\n",
      name.image.file.string(), name.image.index ? std::to_string(*name.image.index) : "", name.number,
      result.is_hit() || !result.crystals.empty(), result.crystals.empty() ? "none" : "file",
      ev_angstroms / result.beam.wavelength, placement.mean_corner.z / mm_in_m, result.spots.size(),
      resolution_text(q_max), peaks);
  for (int i = 0; i < std::ssize(result.crystals); ++i)
    text += crystal_section(result, i, placement, placement.mean_corner - first_corner);
  return text + "----- End chunk -----\n";
}

struct FormatStream {
  static constexpr char name[] = "bragg.format_stream";
  static constexpr double seconds = 1e-3;
};

class StreamOutput final : public FrameOutput {
 public:
  StreamOutput(Engine& engine, const OutputFile& file, std::optional<bragg::KnownCell> known_cell)
      : file_(file),
        known_cell_(std::move(known_cell)),
        stream_(file.draft(), std::ios::binary),
        formatter_(engine, [this](const std::string& text) {
          stream_ << text;
          check();
        }) {
    leave_writeback_to_system(file);
    stream_ << "CrystFEL stream format 2.3\nGenerated by Ewald\n";
  }

  void add(const FrameName& name, const FrameResult& result) override {
    if (!result.damage.empty()) return;
    if (name.image.file.string().find('\n') != std::string::npos)
      throw InputError(file_.target().string() + ": a stream cannot name a file that has a line break in its name");
    if (!first_) write_sections(name, result);
    if (!has_layout_of_first(*result.detector)) {
      throw InputError(fmt::format("{}: a stream has one geometry, but frame {} has other panels than the first",
                                   file_.target().string(), name.number));
    }
    formatter_.add([name, result, corner = first_->mean_corner] { return chunk_of(name, result, corner); });
  }

  void close() override {
    formatter_.finish();
    stream_.close();
    check();
  }

 private:
  void write_sections(const FrameName& name, const FrameResult& result) {
    stream_ << geometry_section(name, result, first_.emplace(result));
    if (known_cell_) {
      stream_ << cell_section(known_cell_->cell, known_cell_->space_group);
    } else if (!result.crystals.empty()) {
      const model::Crystal& crystal = result.crystals[0].crystal;
      stream_ << cell_section(crystal.space_group.symmetrized(crystal.cell()), crystal.space_group);
    }
  }

  bool has_layout_of_first(const model::Detector& detector) const {
    return std::ranges::equal(
        detector.panels, first_->panels, [](const model::Panel& a, const bragg::PanelGeometry& b) {
          return a.image_x == b.image_x && a.image_y == b.image_y && a.width == b.width && a.height == b.height;
        });
  }

  void check() const {
    if (!stream_) throw std::runtime_error(file_.target().string() + ": writing failed; is the disk full?");
  }

  const OutputFile& file_;
  std::optional<bragg::KnownCell> known_cell_;
  std::optional<Placement> first_;
  std::ofstream stream_;
  FrameFormatter<FormatStream, std::string> formatter_;
};

}  // namespace

std::unique_ptr<FrameOutput> open_crystfel_stream(Engine& engine, const OutputFile& file,
                                                  const std::optional<bragg::KnownCell>& known_cell) {
  return std::make_unique<StreamOutput>(engine, file, known_cell);
}

}  // namespace ewald::io
