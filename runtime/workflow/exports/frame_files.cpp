#include "runtime/workflow/exports/frame_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/engine/transfer.hpp"
#include "runtime/io/images/cbf/cbf_output.hpp"
#include "runtime/io/images/nxmx/nxmx_output.hpp"
#include "runtime/io/output_claim.hpp"
#include "runtime/pipeline/pipeline.hpp"

namespace ewald::workflow {
namespace {

namespace fs = std::filesystem;

/// A file has one trusted range for all panels.
model::Detector detector_for_file(const model::Detector& given) {
  model::Detector detector = in_photons(given);
  const double min = std::ranges::min(detector.panels, {}, &model::Panel::trusted_min).trusted_min;
  const double max = std::ranges::max(detector.panels, {}, &model::Panel::trusted_max).trusted_max;
  for (model::Panel& panel : detector.panels) {
    panel.trusted_min = min;
    panel.trusted_max = max;
  }
  return detector;
}

/// Readers take the absorption from the sensor's material and thickness, and with it the parallax.
void check_sensor(const model::Detector& detector) {
  const model::Panel& first = detector.panels[0];
  for (const model::Panel& panel : detector.panels) {
    if (panel.parallax != (panel.mu * panel.thickness > 0) || (panel.parallax && panel.material.empty()))
      throw InputError("a file describes a sensor with a material, absorption and parallax, or an ideal one with none");
    if (panel.material != first.material || panel.thickness != first.thickness)
      throw InputError("a file has one sensor for all panels, but these differ");
  }
}

/// Returns step(), and gives a DamagedFrame the frame's name.
auto naming_frame(const FrameSeries& series, std::size_t index, const auto& step) {
  try {
    return step();
  } catch (const bragg::DamagedFrame& error) {
    throw InputError(fmt::format(
        "{}: {}", series.describe ? series.describe(index) : fmt::format("frame {}", index + 1), error.what()));
  }
}

bragg::Frame read_frame(const FrameSeries& series, std::size_t index) {
  return naming_frame(series, index, [&] { return series.source.read(index); });
}

/// A pass over the frames, which also finds those that a file cannot hold.
io::NxmxOutput::Header header_of(const FrameSeries& series, bool is_cbf) {
  const std::size_t count = series.source.count.value_or(0);
  if (count == 0 || series.source.is_read_once) throw InputError("writing needs frames that can be read twice");
  if (series.known.is_sweep() && !series.has_axis)
    throw InputError("the sweep's axis is not known, and a file must state it");
  const bragg::Frame first = read_frame(series, 0);
  io::NxmxOutput::Header header{.program = "Ewald",
                                .beam = first.beam,
                                .detector = detector_for_file(*first.detector),
                                .sweep = series.known.sweep,
                                .mask = std::vector<std::uint8_t>(bragg::shape_of(*first.detector).pixels()),
                                .is_simulated = false};
  header.sweep.frames = static_cast<int>(count);
  for (std::size_t i = 0; i < count; ++i) {
    const bragg::Frame frame = read_frame(series, i);
    const model::Beam& beam = frame.beam;
    const model::Panel& panel = frame.detector->panels[0];
    check_sensor(*frame.detector);
    header.wavelengths.push_back(beam.wavelength);
    if (is_cbf && (frame.detector->panels.size() > 1 || panel.image_x != 0 || panel.image_y != 0))
      throw InputError("a CBF file takes one panel that fills the image; write NXmx (.nxs)");
    const auto placement = [](model::Detector detector) {
      for (model::Panel& own : detector.panels) own.mu = 0;  // It follows the wavelength.
      return detector;
    };
    if (!is_cbf && (placement(*frame.detector) != placement(*first.detector) ||
                    length(beam.direction - first.beam.direction) > 0)) {
      throw InputError(fmt::format(
          "frame {} has another detector or beam direction than the first, and an NXmx file has one; write CBF",
          i + 1));
    }
  }
  if (std::cmp_equal(std::ranges::count(header.wavelengths, first.beam.wavelength), count)) header.wavelengths.clear();
  return header;
}

Array<std::int32_t> pixels_for_file(Engine& engine, const bragg::Integrator& decoder, const bragg::Frame& frame,
                                    const model::Panel& range) {
  Array<std::int32_t> pixels = photons_of(engine, decoder, frame).get();
  std::ranges::replace(pixels, bragg::masked_pixel, static_cast<std::int32_t>(range.trusted_min - 1));
  std::ranges::replace(pixels, bragg::saturated_pixel, static_cast<std::int32_t>(range.trusted_max + 1));
  return pixels;
}

void write_cbf_files(Engine& engine, const FrameSeries& series, std::span<const fs::path> names) {
  for (const fs::path& name : names) const OutputFile refused_early(name, FileKind::simulated_cbf);
  const bragg::Integrator decoder(engine, {});
  for (std::size_t i = 0; i < names.size(); ++i) {
    const bragg::Frame frame = read_frame(series, i);
    const model::Panel panel = detector_for_file(*frame.detector).panels[0];
    const Array<std::int32_t> pixels =
        naming_frame(series, i, [&] { return pixels_for_file(engine, decoder, frame, panel); });
    OutputFile file(names[i], FileKind::simulated_cbf);
    io::write_cbf(file, frame.beam, panel, series.known.sweep, i, pixels.span(), false);
    file.commit();
  }
}

void write_nxmx_file(Engine& engine, const FrameSeries& series, const io::NxmxOutput::Header& header,
                     const fs::path& name) {
  OutputFile file(name, FileKind::simulated_frames);
  io::NxmxOutput output(file, header);
  const bragg::Integrator decoder(engine, {});
  for (int i = 0; i < header.sweep.frames; ++i) {
    const Array<std::int32_t> pixels = naming_frame(
        series, i, [&] { return pixels_for_file(engine, decoder, series.source.read(i), header.detector.panels[0]); });
    Item item(engine);
    const pipeline::EncodedFrame encoded(item, item.input(pixels, "frame"));
    item.finish().get();
    output.add(i, encoded.chunk());
  }
  output.close();
  file.commit();
}

}  // namespace

Future<Array<std::int32_t>> photons_of(Engine& engine, const bragg::Integrator& decoder, bragg::Frame frame) {
  frame.crystals.clear();
  const std::size_t count = bragg::shape_of(*frame.detector).pixels();  // The decoder adds padding.
  Item item(engine);
  const bragg::Integrator::Photons decoded = decoder.add_photons(item, std::move(frame));
  const Array<std::int32_t> photons = engine.array<std::int32_t>(decoded.pixels.size());
  scatter(item, decoded.pixels, Strided<std::int32_t>{photons.data(), photons.size()});
  return item.finish([photons, count, check = decoded.check] {
    check();
    return photons.slice(0, count);
  });
}

model::Detector in_photons(model::Detector detector) {
  constexpr double min = bragg::masked_pixel + 1.0, max = bragg::saturated_pixel - 1.0;
  for (model::Panel& panel : detector.panels) {
    panel.trusted_min = std::clamp(std::floor((panel.trusted_min - panel.pedestal) / panel.gain), min, max);
    panel.trusted_max = std::clamp(std::ceil((panel.trusted_max - panel.pedestal) / panel.gain), min, max);
    panel.gain = 1;
    panel.pedestal = 0;
  }
  return detector;
}

void write_frames(Engine& engine, const FrameSeries& series, const fs::path& name, std::span<const fs::path> inputs) {
  const io::NxmxOutput::Header header = header_of(series, io::names_cbf(name));
  const std::vector<fs::path> names = io::frame_file_names(name, header.sweep, header.detector.panels.size());
  std::error_code missing;
  std::set<fs::path> sources;
  for (const fs::path& input : inputs) sources.insert(fs::weakly_canonical(fs::absolute(input), missing));
  for (const fs::path& output : names) {
    if (sources.contains(fs::weakly_canonical(fs::absolute(output), missing)))
      throw InputError(output.string() + ": this is an input; give the frames another name");
  }
  const OutputClaim claim(names[0]);
  if (io::names_cbf(name)) return write_cbf_files(engine, series, names);
  write_nxmx_file(engine, series, header, name);
}

}  // namespace ewald::workflow
