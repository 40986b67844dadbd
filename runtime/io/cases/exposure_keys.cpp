#include "runtime/io/cases/exposure_keys.hpp"

#include <algorithm>
#include <cmath>

namespace ewald::simulate {

ExposureKeys::ExposureKeys(const TomlTable& beam, const TomlTable& crystal) {
  const std::string_view key = beam.one_of({"fluence_per_um2", "flux_per_s", "photons"}, true);
  if (key == "fluence_per_um2") fluence_per_um2 = beam.real(key);
  if (key == "photons") incident_photons = beam.positive(key);
  if (key == "flux_per_s") incident_photons = beam.positive(key) * beam.positive("exposure_s");
  if (key != "flux_per_s" && beam.has("exposure_s")) beam.fail("exposure_s", "it goes with flux_per_s");
  if (incident_photons && !crystal.has("size_um") && !crystal.has("scale"))
    crystal.fail("size_um", "missing; without it, the beam's photons would meet a single domain");

  std::array<double, 2> beam_size{HUGE_VAL, HUGE_VAL};
  if (incident_photons || beam.has("size_um")) {
    beam_size = beam.one_or_two("size_um");
    if (!(std::min(beam_size[0], beam_size[1]) > 0)) beam.fail("size_um", "it is not positive");
    const double area = beam_size[0] * beam_size[1];
    if (incident_photons) fluence_per_um2 = *incident_photons / area;
    if (fluence_per_um2) incident_photons = *fluence_per_um2 * area;
  }
  if (!crystal.has("size_um")) return;
  const Vec3 size = crystal.one_or_three("size_um");
  if (!(std::min({size.x, size.y, size.z}) > 0)) crystal.fail("size_um", "it is not positive");
  volume_um3 = std::min(size.x, beam_size[0]) * std::min(size.y, beam_size[1]) * size.z;
}

}  // namespace ewald::simulate
