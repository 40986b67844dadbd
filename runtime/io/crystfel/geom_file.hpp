// CrystFEL's geometry files, as crystfel_geometry(5) describes them.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "runtime/model/experiment.hpp"

namespace ewald::io {

/// A photon's energy times its wavelength.
inline constexpr double ev_angstroms = 12398.419843;

/// By its name, which may also end in .gz or .bz2.
bool is_geom_file(const std::filesystem::path& file);

/// A detector whose panels lie in one image. What the file leaves open comes from the frames' headers.
class GeomFile {
 public:
  /// Throws InputError, naming the file and the line, also for what Ewald cannot honour.
  explicit GeomFile(std::filesystem::path file);

  /// In Å. Nothing if the file leaves it to the frames.
  std::optional<double> wavelength() const { return wavelength_; }
  /// A still without a crystal, in DIALS's frame. `beam` and `sensor` are of a frame's header, if that has them.
  /// Throws InputError if nothing tells the wavelength.
  model::Experiment experiment(std::optional<model::Beam> beam = {}, const model::Panel* sensor = nullptr) const;

 private:
  /// What the file says of a panel's values.
  struct Response {
    std::optional<double> adu_per_photon, adu_per_ev, trusted_min, trusted_max;
  };

  std::filesystem::path file_;
  std::optional<double> wavelength_;
  model::Detector detector_;
  std::vector<Response> responses_;
};

}  // namespace ewald::io
