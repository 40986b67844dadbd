// International Tables for Crystallography G, chapters 2.3 and 3.7. The laboratory frame of imgCIF is DIALS's.
#include "runtime/io/images/cbf/cbf_output.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <utility>

#include "runtime/io/images/cbf/cbf.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

namespace fs = std::filesystem;

// The sensor is in the lines of a Pilatus, since imgCIF has no place for its material. The pixel axes start at 0, which
// DIALS takes for the first pixel's corner.
constexpr char header[] = R"(###CBF: VERSION 1.5, {made} by Ewald

data_frame

_diffrn.id D1
_diffrn_radiation.diffrn_id D1
_diffrn_radiation.wavelength_id W1
_diffrn_radiation.polarizn_source_ratio {polarization}
_diffrn_radiation.polarizn_source_norm {polarization_angle}
_diffrn_radiation_wavelength.id W1
_diffrn_radiation_wavelength.wavelength {wavelength}
_diffrn_radiation_wavelength.wt 1
_diffrn_detector.diffrn_id D1
_diffrn_detector.id DETECTOR
_diffrn_detector.type {type}
_diffrn_detector.number_of_axes 1
_diffrn_detector_axis.detector_id DETECTOR
_diffrn_detector_axis.axis_id PLACE
_diffrn_detector_element.id ELEMENT
_diffrn_detector_element.detector_id DETECTOR
_diffrn_data_frame.id FRAME
_diffrn_data_frame.detector_element_id ELEMENT
_diffrn_data_frame.array_id ARRAY
_diffrn_data_frame.binary_id 1
_diffrn_measurement.diffrn_id D1
_diffrn_measurement.id GONIOMETER
_diffrn_measurement.number_of_axes 1
_diffrn_measurement_axis.measurement_id GONIOMETER
_diffrn_measurement_axis.axis_id OMEGA
_diffrn_scan.id SCAN
_diffrn_scan.frame_id_start FRAME
_diffrn_scan.frame_id_end FRAME
_diffrn_scan.frames 1
_diffrn_scan_frame.frame_id FRAME
_diffrn_scan_frame.frame_number 1
_diffrn_scan_frame.integration_time 1
_diffrn_scan_frame.scan_id SCAN
_diffrn_scan_frame.date 2000-01-01T00:00:00.000

loop_
_diffrn_scan_axis.scan_id
_diffrn_scan_axis.axis_id
_diffrn_scan_axis.angle_start
_diffrn_scan_axis.angle_range
_diffrn_scan_axis.angle_increment
_diffrn_scan_axis.displacement_start
_diffrn_scan_axis.displacement_range
_diffrn_scan_axis.displacement_increment
SCAN OMEGA {start} {step} {step} 0 0 0
SCAN PLACE 0 0 0 0 0 0

loop_
_diffrn_scan_frame_axis.frame_id
_diffrn_scan_frame_axis.axis_id
_diffrn_scan_frame_axis.angle
_diffrn_scan_frame_axis.displacement
FRAME OMEGA {start} 0
FRAME PLACE 0 0

loop_
_axis.id
_axis.type
_axis.equipment
_axis.depends_on
_axis.vector[1]
_axis.vector[2]
_axis.vector[3]
_axis.offset[1]
_axis.offset[2]
_axis.offset[3]
OMEGA rotation goniometer . {axis} 0 0 0
SOURCE general source . {source} . . .
GRAVITY general gravity . 0 -1 0 . . .
PLACE translation detector . 0 0 -1 0 0 0
FAST translation detector PLACE {fast} {origin}
SLOW translation detector FAST {slow} 0 0 0

loop_
_array_structure_list.array_id
_array_structure_list.index
_array_structure_list.dimension
_array_structure_list.precedence
_array_structure_list.direction
_array_structure_list.axis_set_id
ARRAY 1 {width} 1 increasing FAST
ARRAY 2 {height} 2 increasing SLOW

loop_
_array_structure_list_axis.axis_set_id
_array_structure_list_axis.axis_id
_array_structure_list_axis.displacement
_array_structure_list_axis.displacement_increment
FAST FAST 0 {pixel_fast}
SLOW SLOW 0 {pixel_slow}

_array_intensities.array_id ARRAY
_array_intensities.binary_id 1
_array_intensities.linearity linear
_array_intensities.gain 1
_array_intensities.overload {overload}
_array_intensities.undefined_value {undefined}
_array_structure.id ARRAY
_array_structure.encoding_type "signed 32-bit integer"
_array_structure.compression_type byte_offsets
_array_structure.byte_order little_endian

_array_data.header_convention "{convention}"
_array_data.header_contents
;
# {material} sensor, thickness {thickness:.9f} m
;
_array_data.array_id ARRAY
_array_data.binary_id 1
_array_data.data
;
--CIF-BINARY-FORMAT-SECTION--
Content-Type: application/octet-stream;
     conversions="x-CBF_BYTE_OFFSET"
Content-Transfer-Encoding: BINARY
X-Binary-Size: {bytes}
X-Binary-ID: 1
X-Binary-Element-Type: "signed 32-bit integer"
X-Binary-Element-Byte-Order: LITTLE_ENDIAN
X-Binary-Number-of-Elements: {pixels}
X-Binary-Size-Fastest-Dimension: {width}
X-Binary-Size-Second-Dimension: {height}
X-Binary-Size-Padding: 0

)";
constexpr char footer[] = "\r\n--CIF-BINARY-FORMAT-SECTION----\r\n;\r\n";

/// Appends the difference if it fits, or else the type's least value, which announces a wider one.
template <class T>
bool append_if_fits(std::string& bytes, std::int64_t difference) {
  const bool fits = std::abs(difference) <= std::numeric_limits<T>::max();
  const T value = fits ? static_cast<T>(difference) : std::numeric_limits<T>::min();
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  return fits;
}

std::string pack_byte_offset(std::span<const std::int32_t> pixels) {
  std::string bytes;
  bytes.reserve(pixels.size());
  std::int64_t previous = 0;
  for (const std::int32_t pixel : pixels) {
    const std::int64_t difference = pixel - std::exchange(previous, pixel);
    if (append_if_fits<std::int8_t>(bytes, difference) || append_if_fits<std::int16_t>(bytes, difference)) continue;
    if (!append_if_fits<std::int32_t>(bytes, difference)) append_if_fits<std::int64_t>(bytes, difference);
  }
  return bytes;
}

/// DIALS reads the sensor only under the Pilatus convention, and then insists on that detector's modules.
bool has_pilatus_modules(const model::Panel& panel) {
  constexpr int module_width = 487, module_height = 195, gap_x = 7, gap_y = 17;
  return (panel.width + gap_x) % (module_width + gap_x) == 0 && (panel.height + gap_y) % (module_height + gap_y) == 0;
}

std::string text_of(Vec3 v) { return fmt::format("{} {} {}", v.x, v.y, v.z); }

}  // namespace

void write_cbf(const OutputFile& file, const model::Beam& beam, const model::Panel& panel, const model::Sweep& sweep,
               std::size_t frame, std::span<const std::int32_t> pixels, bool is_simulated) {
  using namespace fmt::literals;
  const std::string packed = pack_byte_offset(pixels);
  const std::string text =
      fmt::format(fmt::runtime(header), "polarization"_a = 2 * beam.polarization_fraction - 1,
                  "polarization_angle"_a = std::atan2(beam.polarization_normal.x, beam.polarization_normal.y) / degree,
                  "wavelength"_a = beam.wavelength, "source"_a = text_of(Vec3{} - beam.direction),
                  "start"_a = sweep.start + static_cast<double>(frame) * sweep.step, "step"_a = sweep.step,
                  "axis"_a = text_of(sweep.axis), "fast"_a = text_of(panel.fast), "slow"_a = text_of(panel.slow),
                  "origin"_a = text_of(panel.origin), "width"_a = panel.width, "height"_a = panel.height,
                  "pixel_fast"_a = panel.pixel_fast, "pixel_slow"_a = panel.pixel_slow,
                  "overload"_a = panel.trusted_max + 1, "undefined"_a = panel.trusted_min - 1,
                  "convention"_a = has_pilatus_modules(panel) && panel.parallax ? "PILATUS_1.2" : "Ewald",
                  "material"_a = panel.material == "Si" ? "Silicon" : panel.material,
                  "thickness"_a = panel.parallax ? 1e-3 * panel.thickness : 0.0, "bytes"_a = packed.size(),
                  "pixels"_a = pixels.size(), "made"_a = is_simulated ? "simulated" : "written",
                  "type"_a = is_simulated ? "simulated" : "unknown");
  file.write([&](std::ostream& out) {
    for (const char letter : text) out << (letter == '\n' ? "\r" : "") << letter;
    out << cbf_binary_marker << packed << footer;
  });
}

bool names_cbf(const fs::path& name) { return folded(name.extension().string()) == ".cbf"; }

std::vector<fs::path> frame_file_names(const fs::path& name, const model::Sweep& frames, std::size_t panels) {
  if (!names_cbf(name)) return {name};
  const auto fail = [&](std::string_view cause) { throw InputError(fmt::format("{}: {}", name.string(), cause)); };
  if (panels > 1) fail("a CBF file takes one panel; for several, write NXmx (.nxs)");
  const std::string pattern = name.filename().string();
  const std::size_t first = pattern.find('#'), end = pattern.find_first_not_of('#', first);
  if (first == std::string::npos) {
    const std::string stem = name.stem().string();
    if (frames.frames > 1 || stem.find_last_of("0123456789") != stem.size() - 1)
      fail("CBF frames need a number at the end of their names, as dials.import does; write x_####.cbf");
    return {name};
  }
  std::vector<fs::path> names;
  for (int frame = 0; frame < frames.frames; ++frame) {
    const std::string number = fmt::format("{:0{}}", frames.first_frame + frame, end - first);
    if (number.size() > end - first) fail(fmt::format("frame {} needs more # than that", number));
    names.push_back(name.parent_path() / (pattern.substr(0, first) + number + pattern.substr(end)));
  }
  return names;
}

}  // namespace ewald::io
