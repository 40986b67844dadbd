#include "runtime/io/images/nxmx/nxmx_output.hpp"

#include <array>
#include <cmath>

#include "runtime/io/images/nxmx/lz4_filters.hpp"

namespace ewald::io {

using hdf5::Id;

namespace {

void put_beam_along_z(NxmxOutput::Header& header) {
  const Vec3 axis = cross(header.beam.direction, {0, 0, -1});
  const double angle = std::atan2(length(axis), -header.beam.direction.z);
  const Mat3 turn = rotation(angle * (length(axis) > 0 ? unit(axis) : Vec3{0, 1, 0}));
  for (Vec3* vector : {&header.beam.direction, &header.beam.polarization_normal, &header.sweep.axis})
    *vector = turn * *vector;
  for (model::Panel& panel : header.detector.panels) {
    for (Vec3* vector : {&panel.origin, &panel.fast, &panel.slow}) *vector = turn * *vector;
  }
}

/// DIALS needs a sensor. An opaque one comes closest to a detector that records each photon where it arrives.
void describe_ideal_sensor(model::Detector& detector) {
  for (model::Panel& panel : detector.panels) {
    panel.material = "CdTe";
    panel.thickness = 1;
  }
}

}  // namespace

NxmxOutput::NxmxOutput(const OutputFile& file, Header header) : writer_(file), fields_(writer_, file.target()) {
  put_beam_along_z(header);
  if (!header.detector.panels[0].parallax) {
    describe_ideal_sensor(header.detector);
    writer_.write<int>(NxmxFields::in_detector("efficiency_correction_applied"), std::array{1}, {});
  }
  const auto frames = static_cast<std::size_t>(header.sweep.frames);
  const bool is_sweep = header.sweep.step != 0;
  const model::Panel& panel = header.detector.panels[0];
  const std::array<hsize_t, 3> shape{frames, static_cast<hsize_t>(header.detector.image_height()),
                                     static_cast<hsize_t>(header.detector.image_width())};
  const std::array<hsize_t, 3> chunk{1, shape[1], shape[2]};
  const Id properties = NxmxFields::creation_properties();
  H5Pset_chunk(properties.get(), 3, chunk.data());
  constexpr std::array<unsigned, 5> options{0, 4, 4, 0, 2};  // Bitshuffle 0.4, four bytes, its own blocks, LZ4.
  register_lz4_filters();                                    // A plugin would rewrite those.
  H5Pset_filter(properties.get(), bitshuffle_filter, H5Z_FLAG_OPTIONAL, options.size(), options.data());
  frames_ =
      fields_.create(NxmxFields::frames, H5T_NATIVE_INT32, Id(H5Screate_simple(3, shape.data(), nullptr)), properties);

  fields_.write_text("/entry/definition", "NXmx");
  fields_.write_text("/entry/program_name", header.program);
  for (const char* time : {"/entry/start_time", "/entry/end_time_estimated"})
    fields_.write_text(time, "2000-01-01T00:00:00Z");
  fields_.write_text("/entry/sample/name", header.is_simulated ? "simulated crystals" : "unknown");
  fields_.write_text("/entry/sample/depends_on", is_sweep ? NxmxFields::omega : ".");
  if (is_sweep) describe_goniometer(header.sweep);
  fields_.write_text("/entry/source/name", "Ewald");
  fields_.write_text("/entry/instrument/name", "Ewald");
  describe_beam(header);
  fields_.write_text(NxmxFields::in_detector("description"), header.is_simulated ? "simulated" : "unknown");
  fields_.write_text(NxmxFields::in_detector("sensor_material"), panel.material == "Si" ? "Silicon" : panel.material);
  writer_.write<int>(NxmxFields::in_detector("underload_value"), std::array{static_cast<int>(panel.trusted_min)}, {});
  writer_.write<int>(NxmxFields::in_detector("saturation_value"), std::array{static_cast<int>(panel.trusted_max)}, {});
  fields_.describe_panels(header.detector.panels);
  const std::vector<std::uint8_t>& mask = header.mask;
  writer_.write<std::uint32_t>(NxmxFields::in_detector("pixel_mask"),
                               std::vector<std::uint32_t>(mask.begin(), mask.end()), {shape[1], shape[2]});

  if (header.is_simulated) writer_.attribute("/", "ewald_version", 1);  // A later run may replace what has it.
  fields_.describe_groups();
}

void NxmxOutput::describe_beam(const Header& header) {
  const model::Beam& beam = header.beam;
  const std::string wavelength = "/entry/instrument/beam/incident_wavelength";
  if (header.wavelengths.empty()) writer_.write<double>(wavelength, {&beam.wavelength, 1}, {});
  if (!header.wavelengths.empty()) writer_.write<double>(wavelength, header.wavelengths);
  writer_.attribute(wavelength, "units", "angstrom");
  const double linear = 2 * beam.polarization_fraction - 1;
  const double azimuth = std::atan2(beam.polarization_normal.x, beam.polarization_normal.y);
  writer_.write<double>("/entry/instrument/beam/incident_polarization_stokes",
                        std::array{1.0, linear * std::cos(2 * azimuth), linear * std::sin(2 * azimuth), 0.0});
}

void NxmxOutput::describe_goniometer(const model::Sweep& sweep) {
  std::vector<double> angles(sweep.frames);
  for (int i = 0; i < sweep.frames; ++i) angles[i] = sweep.angle_at(sweep.first_frame - 1 + i);
  writer_.write<double>(NxmxFields::omega, angles);
  writer_.attribute(NxmxFields::omega, "units", "deg");
  fields_.describe_transformation(NxmxFields::omega, "rotation", sweep.axis, ".");
}

void NxmxOutput::add(std::size_t frame, std::span<const std::uint8_t> chunk) {
  const std::array<hsize_t, 3> start{frame, 0, 0};
  fields_.check(H5Dwrite_chunk(frames_.get(), H5P_DEFAULT, 0, start.data(), chunk.size(), chunk.data()) >= 0);
}

void NxmxOutput::close() {
  fields_.check(H5Dclose(frames_.release()) >= 0);
  writer_.close();
}

}  // namespace ewald::io
