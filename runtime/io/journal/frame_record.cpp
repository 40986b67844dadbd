// Members are named in structured bindings, so that a new one cannot be forgotten here.
#include "runtime/io/journal/frame_record.hpp"

#include <array>
#include <bit>

#include "runtime/engine/message.hpp"

namespace ewald::io {
namespace {

void visit_panel(auto& message, auto& panel) {
  auto& [name, origin, fast, slow, pixel_fast, pixel_slow, width, height, image_x, image_y, material, thickness, mu,
         parallax, trusted_min, trusted_max, gain, pedestal, mask] = panel;
  message(name, origin, fast, slow, pixel_fast, pixel_slow, width, height, image_x, image_y, material, thickness, mu,
          parallax, trusted_min, trusted_max, gain, pedestal, mask);
}

void visit_crystal(auto& message, auto& found, std::string& hall) {
  auto& [crystal, indexed_spots, rms_distance] = found;
  auto& [axes, space_group, mosaic] = crystal;
  message(axes, hall, mosaic, indexed_spots, rms_distance);
}

template <class T>
Array<T> read_array(MessageReader& message, Engine& engine) {
  return message.list<T>([&](std::size_t size) { return engine.array<T>(size); });
}

}  // namespace

std::vector<std::byte> pack(const bragg::FrameResult& result) {
  const auto& [damage, beam, detector, radii, spots, crystals, reflections, measurements] = result;
  MessageWriter message;
  message(damage, beam, radii, detector ? detector->panels.size() : 0, crystals.size());
  if (detector) {
    for (const model::Panel& panel : detector->panels) visit_panel(message, panel);
  }
  for (const bragg::FoundCrystal& found : crystals) {
    std::string hall = found.crystal.space_group.hall();
    visit_crystal(message, found, hall);
  }
  message.bytes.reserve(message.bytes.size() + 3 * sizeof(std::uint64_t) + spots.span().size_bytes() +
                        reflections.span().size_bytes() + measurements.span().size_bytes());
  message(spots, reflections, measurements);
  return std::move(message.bytes);
}

bragg::FrameResult unpack(Engine& engine, std::span<const std::byte> bytes, unsigned version) {
  MessageReader message(bytes);
  bragg::FrameResult result;
  std::size_t panels = 0, crystals = 0;
  message(result.damage, result.beam, result.radii, panels, crystals);
  model::Detector detector;
  while (detector.panels.size() < panels) visit_panel(message, detector.panels.emplace_back());
  if (panels > 0) result.detector = std::make_shared<const model::Detector>(std::move(detector));
  for (std::string hall; result.crystals.size() < crystals;) {
    visit_crystal(message, result.crystals.emplace_back(), hall);
    model::Crystal& crystal = result.crystals.back().crystal;
    crystal.space_group = model::SpaceGroup::from_hall(hall);
    if (version == 0 && crystal.mosaic) {  // It holds DIALS's two values.
      const auto [domain_size, half_mosaicity] = std::bit_cast<std::array<double, 2>>(*crystal.mosaic);
      crystal.mosaic = model::Mosaic{domain_size, half_mosaicity};
    }
  }
  result.spots = read_array<bragg::Spot>(message, engine);
  result.reflections = read_array<bragg::Reflection>(message, engine);
  result.measurements = read_array<bragg::Measurement>(message, engine);
  return result;
}

}  // namespace ewald::io
