#include "runtime/io/reflections/xds_ascii.hpp"

#include <fmt/core.h>

#include <gemmi/symmetry.hpp>

#include <algorithm>
#include <cmath>

#include "codelets/core/error.hpp"
#include "runtime/io/dials/expt.hpp"

namespace ewald::io {
namespace {

/// From DIALS's frame to the usual one of XDS, whose beam travels along +z.
constexpr Mat3 to_xds = from_rows({1, 0, 0}, {0, -1, 0}, {0, 0, -1});
constexpr double first_pixel_shift = 0.5;  // XDS has the centre of the first pixel at 1.

/// One sweep in XDS's frame. It turns forwards, since XDS takes no negative oscillation.
struct Scan {
  const MergedSet* set;
  const model::Experiment* experiment;
  model::Sweep sweep;
  Vec3 s0;
  Mat3 axes{};  // With the spindle at 0.
};

struct Record {
  model::Miller unique, hkl;
  std::uint32_t scan;
  const bragg::ScaledObservation* observation;
};

/// A file has only the group's number. This takes the row (h, k, l) to the setting that the number stands for.
Mat3 to_standard_setting(const model::SpaceGroup& group) {
  const gemmi::SpaceGroup* const known = gemmi::find_spacegroup_by_ops(gemmi::symops_from_hall(group.hall().c_str()));
  if (known == nullptr) throw InputError("XDS_ASCII has no number for this setting of " + group.name());
  const gemmi::Op::Rot change = known->basisop().rot;
  return 1.0 / gemmi::Op::DEN *
         from_rows(model::to_vector(change[0]), model::to_vector(change[1]), model::to_vector(change[2]));
}

model::Miller to_miller(Vec3 hkl) {
  const Vec3 whole = rounded(hkl);
  return {static_cast<int>(whole.x), static_cast<int>(whole.y), static_cast<int>(whole.z)};
}

Scan scan_of(const MergedSet& set, const model::Experiment* experiment) {
  if (experiment == nullptr || !experiment->crystal || !experiment->is_sweep() || set.table.x.empty() ||
      set.table.y.empty()) {
    throw InputError(
        "XDS_ASCII needs each sweep's crystal, scan and positions, which a text table or a .refl alone does not have");
  }
  Scan scan{&set, experiment, experiment->sweep, to_xds * experiment->beam.s0()};
  const double sense = scan.sweep.step < 0 ? -1 : 1;
  scan.sweep.axis = sense * (to_xds * unit(scan.sweep.axis));
  scan.sweep.start *= sense;
  scan.sweep.step *= sense;
  return scan;
}

/// Adds the sweeps that have observations, and those.
void add_set(const MergedSet& set, std::span<const model::Experiment> experiments, const model::SpaceGroup& group,
             const Mat3& standard, std::vector<Scan>& scans, std::vector<Record>& records) {
  if (set.table.phi.empty()) throw InputError("XDS_ASCII is for rotation sweeps, and these observations are of stills");
  std::vector<std::size_t> sweep_of_entry;
  for (const model::ReflectionTable::Crystal& entry : set.table.crystals)
    sweep_of_entry.push_back((sweep_of_entry.empty() ? 0 : sweep_of_entry.back()) + (entry.starts_sweep ? 1 : 0));
  std::size_t sweep = SIZE_MAX;
  for (const bragg::ScaledObservation& own : set.result.observations) {
    if (sweep != sweep_of_entry[own.crystal]) {
      sweep = sweep_of_entry[own.crystal];
      const std::uint32_t listed = set.table.crystals[own.crystal].experiment;
      Scan& scan = scans.emplace_back(scan_of(set, experiments.empty() ? nullptr : &experiments[listed]));
      scan.axes = transposed(set.result.reindexings[own.crystal] * standard) * scan.experiment->crystal->axes *
                  transposed(to_xds * scan.sweep.mount);
    }
    const model::Miller hkl = to_miller(own.hkl.vector() * standard);
    model::Miller unique = hkl;  // XDS sorts by the greatest of the equivalent indices.
    for (const Mat3& turn : group.rotations()) {
      const Vec3 equivalent = own.hkl.vector() * turn * standard;
      unique = std::max({unique, to_miller(equivalent), to_miller(-equivalent)});
    }
    records.push_back({unique, hkl, static_cast<std::uint32_t>(scans.size() - 1), &own});
  }
}

std::string text_of(Vec3 v, int decimals) {
  return fmt::format(" {0:9.{3}f} {1:9.{3}f} {2:9.{3}f}", v.x + 0.0, v.y + 0.0, v.z + 0.0, decimals);
}

std::string cell_line(const model::UnitCell& cell) {
  return fmt::format("UNIT_CELL_CONSTANTS= {:9.3f} {:9.3f} {:9.3f} {:7.3f} {:7.3f} {:7.3f}", cell.a, cell.b, cell.c,
                     cell.alpha, cell.beta, cell.gamma);
}

void add_detector(const model::Panel& panel, std::vector<std::string>& lines) {
  const Vec3 normal = unit(panel.normal());
  const Vec3 origin = inverse(from_columns(panel.fast, panel.slow, normal)) * panel.origin;
  lines.push_back("DIRECTION_OF_DETECTOR_X-AXIS=" + text_of(to_xds * panel.fast, 6));
  lines.push_back("DIRECTION_OF_DETECTOR_Y-AXIS=" + text_of(to_xds * panel.slow, 6));
  lines.push_back(fmt::format("DETECTOR_DISTANCE= {:9.3f}", origin.z));
  lines.push_back(fmt::format("ORGX= {:9.2f}  ORGY= {:9.2f}", first_pixel_shift - origin.x / panel.pixel_fast,
                              first_pixel_shift - origin.y / panel.pixel_slow));
  lines.push_back(fmt::format("NX= {:5}  NY= {:5}    QX= {:9.6f}  QY= {:9.6f}", panel.width, panel.height,
                              panel.pixel_fast, panel.pixel_slow));
}

std::vector<std::string> lines_of(const Scan& scan, const model::UnitCell& cell) {
  const model::Sweep& sweep = scan.sweep;
  const bragg::MergeResult& result = scan.set->result;
  std::vector<std::string> lines{
      fmt::format("DATA_RANGE= {:7} {:7}", sweep.first_frame, sweep.first_frame + sweep.frames - 1),
      "ROTATION_AXIS=" + text_of(sweep.axis, 6),
      fmt::format("OSCILLATION_RANGE= {:9.6f}", sweep.step),
      fmt::format("STARTING_ANGLE= {:9.3f}", sweep.start + 0.0),
      fmt::format("STARTING_FRAME= {:7}", sweep.first_frame),
      cell_line(cell),
      "UNIT_CELL_A-AXIS=" + text_of(scan.axes.row[0], 4),
      "UNIT_CELL_B-AXIS=" + text_of(scan.axes.row[1], 4),
      "UNIT_CELL_C-AXIS=" + text_of(scan.axes.row[2], 4)};
  if (const double mosaicity = scan.experiment->profile.mosaicity; mosaicity > 0)
    lines.push_back(fmt::format("REFLECTING_RANGE_E.S.D.= {:9.3f}", mosaicity));
  const std::shared_ptr<const model::Detector>& detector = scan.experiment->detector;
  if (detector) lines.push_back(fmt::format("BEAM_DIVERGENCE_E.S.D.= {:9.3f}", nominal_divergence(*detector)));
  lines.push_back(fmt::format("X-RAY_WAVELENGTH= {:9.6f}", scan.experiment->beam.wavelength));
  lines.push_back("INCIDENT_BEAM_DIRECTION=" + text_of(scan.s0, 6));
  if (detector && detector->panels.size() == 1) add_detector(detector->panels[0], lines);
  lines.push_back(fmt::format("VARIANCE_MODEL= {:10.3E} {:10.3E}", result.error_a * result.error_a,
                              result.error_c * result.error_c));
  return lines;
}

/// Several sweeps are listed as XSCALE lists its inputs. gemmi reads no positions unless it finds that
/// program's name, or CORRECT's.
void write_header(std::ostream& out, std::span<const Scan> scans, const bragg::MergeSettings& settings,
                  const Mat3& standard) {
  const model::UnitCell cell =
      model::UnitCell::of_axes(transposed(standard) * settings.space_group.symmetrized(settings.cell).axes());
  std::vector<std::string> items{"H", "K", "L", "IOBS", "SIGMA(IOBS)", "XD", "YD", "ZD", "RLP", "PEAK", "CORR", "PSI"};
  out << fmt::format("!FORMAT=XDS_ASCII    MERGE=FALSE    FRIEDEL'S_LAW={}\n", settings.anomalous ? "FALSE" : "TRUE")
      << "!OUTPUT_FILE=XDS_ASCII.HKL        WRITER=Ewald\n"
      << fmt::format("!Generated by {} (only its layout: Ewald wrote this file)\n",
                     scans.size() > 1 ? "XSCALE" : "CORRECT")
      << fmt::format("!SPACE_GROUP_NUMBER= {:4}\n", settings.space_group.number());
  if (scans.size() > 1) {
    items.emplace_back("ISET");
    out << '!' << cell_line(cell) << '\n';
  }
  for (std::size_t i = 0; i < scans.size(); ++i) {
    const std::string start = scans.size() > 1 ? fmt::format("! ISET= {:6} ", i + 1) : "!";
    for (const std::string& line : lines_of(scans[i], cell)) out << start << line << '\n';
  }
  out << fmt::format("!NUMBER_OF_ITEMS_IN_EACH_DATA_RECORD={}\n", items.size());
  for (std::size_t i = 0; i < items.size(); ++i) out << fmt::format("!ITEM_{}={}\n", items[i], i + 1);
  out << "!END_OF_HEADER\n";
}

/// The angle about the scattering vector, in degrees: Schwarzenbach and Flack, J. Appl. Cryst. 22, 601 (1989).
double psi_of(const Scan& scan, const model::Miller& hkl, double z) {
  const auto [h, k, l] = hkl;
  const Mat3 axes = scan.axes * transposed(rotation(scan.sweep.angle_at(z) * degree * scan.sweep.axis));
  const Vec3 s1 = scan.s0 + inverse(axes) * model::to_vector(hkl);
  const Vec3 zone_axis =
      model::to_vector(h == k && k == l ? model::Miller{h, -h, 0} : model::Miller{k - l, l - h, h - k}) * axes;
  return std::atan2(-dot(zone_axis, unit(s1 + scan.s0)), dot(zone_axis, unit(cross(s1, scan.s0)))) / degree;
}

std::string line_of(const Record& record, const Scan& scan) {
  constexpr int profile_correlation = 100;  // It is not measured, and readers may drop what has a low one.
  const bragg::ScaledObservation& own = *record.observation;
  const model::ReflectionTable& table = scan.set->table;
  const model::Sweep& sweep = scan.experiment->sweep;
  const double middle = static_cast<double>(table.crystals[own.crystal].frame) - 0.5;
  const double z = middle + std::remainder(own.phi - sweep.angle_at(middle), 360) / sweep.step;
  const double rlp =
      std::visit([&](const auto& column) { return column.empty() ? 1 : double{column[own.row]}; }, table.rlp);
  return fmt::format(" {:5} {:5} {:5} {:12.5E} {:12.5E} {:8.2f} {:8.2f} {:9.2f} {:9.5f} {:3.0f} {:3} {:7.2f}",
                     record.hkl[0], record.hkl[1], record.hkl[2], own.intensity, own.sigma,
                     table.x[own.row] + first_pixel_shift, table.y[own.row] + first_pixel_shift, z, rlp,
                     100 * own.partiality, profile_correlation, psi_of(scan, record.hkl, z));
}

}  // namespace

void write_xds_ascii(std::ostream& out, std::span<const MergedSet> sets, std::span<const model::Experiment> experiments,
                     const bragg::MergeSettings& settings) {
  if (!settings.lists_observations) throw InputError("XDS_ASCII needs the setting lists_observations");
  const Mat3 standard = to_standard_setting(settings.space_group);
  std::vector<Scan> scans;
  std::vector<Record> records;
  for (const MergedSet& set : sets) add_set(set, experiments, settings.space_group, standard, scans, records);
  if (records.empty()) throw InputError("no observation was merged, so there is none for XDS_ASCII");
  std::ranges::stable_sort(records, {}, &Record::unique);

  write_header(out, scans, settings, standard);
  for (const Record& record : records) {
    out << line_of(record, scans[record.scan]);
    if (scans.size() > 1) out << fmt::format(" {:3}", record.scan + 1);
    out << '\n';
  }
  out << "!END_OF_DATA\n";
}

}  // namespace ewald::io
