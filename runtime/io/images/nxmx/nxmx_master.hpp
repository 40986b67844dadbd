// What an NXmx file, or an older Eiger master, says of its experiment.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/hdf5.hpp"
#include "runtime/io/images/header_models.hpp"

namespace ewald::io {

/// HDF5 is serial. Code that uses it while frames are being read holds this.
std::mutex& hdf5_mutex();

bool is_hdf5(const std::filesystem::path& file);

/// An open master, with its groups found by their NeXus classes. Errors are InputErrors that name the file and the
/// object.
class NxmxMaster : public hdf5::Reader {
 public:
  explicit NxmxMaster(const std::filesystem::path& path);

  /// A group that is absent has its usual name.
  std::string entry, data, detector, sample, beam;
  /// Of frames with a channel for each energy threshold: the one that is read, and the names of all.
  std::size_t channel = 0;
  std::vector<std::string> channels;

  /// Throws if it is a link to something that is missing.
  bool has_field(const std::string& name) const;
  /// The first of these that the channel's group or else the detector's has.
  std::optional<std::string> detector_field(std::initializer_list<const char*> names) const;
  std::optional<double> detector_number(std::initializer_list<const char*> names) const;
  /// Those of the detector's groups that have pixel directions.
  std::vector<std::string> modules() const;

  /// Never empty.
  std::vector<double> values(const std::string& dataset) const;
  /// The same in mm or radians.
  std::vector<double> measures(const std::string& dataset, std::string_view usual_unit = "") const;
  /// The size in mm or radians of the unit that an attribute names.
  double unit(const std::string& object, const std::string& attribute, std::string_view otherwise) const;
  /// An attribute's vector in DIALS's frame.
  Vec3 vector(const std::string& object, const std::string& attribute = "vector") const;
  /// The transformations that a field or a group depends on, outwards.
  std::vector<std::string> chain_of(std::string object) const;
  bool is_rotation(const std::string& step) const;
  /// False for a step that only names a direction, such as the beam's or gravity's.
  bool is_motion(const std::string& step) const;
  /// The highest value that counts, if the file gives one.
  std::optional<double> saturation_value() const;

 private:
  std::vector<std::string> groups_of_class(const std::string& parent, std::string_view nx_class) const;
  std::string find_group(const std::string& parent, std::string_view nx_class, const std::string& usual) const;
  void choose_channel();
};

/// The number after the prefix of a name such as data_000001, or -1.
long number_after(std::string_view prefix, const std::string& name);

/// NeXus has the beam along +z.
inline Vec3 from_nexus(Vec3 v) { return {0 - v.x, v.y, 0 - v.z}; }

/// The beam and the detector of every frame.
class NxmxGeometry {
 public:
  NxmxGeometry(const NxmxMaster& master, std::size_t frames, int width, int height, const GeometryOverrides& overrides);

  /// Throws InputError for a shot without a wavelength.
  model::Beam beam(std::size_t frame) const;
  std::shared_ptr<const model::Detector> detector(std::size_t frame) const;
  bool has_wavelength_for_each_frame() const { return wavelengths_.size() > 1; }
  bool has_moving_detector() const { return !chains_.empty(); }
  /// How the file's geometry was mended.
  const std::vector<std::string>& notes() const { return notes_; }
  /// Shares the other's detector if it is equal, so that many masters take little memory.
  void share_detector(const NxmxGeometry& other);

 private:
  struct Transformation {
    bool is_rotation;
    Vec3 vector, offset;
    std::vector<double> values;  // One for all frames, or one for each.
  };
  /// A module in its own frame, and what carries it to the laboratory.
  struct Chain {
    model::Panel panel;
    std::vector<Transformation> steps;
    bool turns_pixel_directions = true;

    model::Panel at(std::size_t frame) const;
    Vec3 origin_without_rotations() const;
  };

  void read_beam(const NxmxMaster& master, std::size_t frames, const GeometryOverrides& overrides);
  static Chain read_module(const NxmxMaster& master, const std::string& module, std::size_t frames);
  void mend_chains(const NxmxMaster& master);

  model::Beam beam_;
  std::vector<double> wavelengths_;
  std::shared_ptr<const model::Detector> first_;
  std::vector<Chain> chains_;  // Kept only if the detector moves.
  std::vector<std::string> notes_;
};

/// Where each module lies in the image: panels with only their names, sizes and offsets. Empty for a single one
/// that is the whole image.
std::vector<model::Panel> read_module_layout(const NxmxMaster& master, int width, int height);

/// The runs of frames, numbered from 1, whose angles follow each other. None for stills.
std::vector<HeaderScan> read_scans(const NxmxMaster& master, std::size_t frames);

}  // namespace ewald::io
