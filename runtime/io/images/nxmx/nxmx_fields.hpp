// What every writer of NXmx needs.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "runtime/io/hdf5.hpp"
#include "runtime/model/detector.hpp"

namespace ewald::io {

/// Writes fields into a file. Directions are given in DIALS's frame. Throws std::runtime_error.
class NxmxFields {
 public:
  static constexpr char frames[] = "/entry/data/data", omega[] = "/entry/sample/transformations/omega";
  static std::string in_detector(const char* name) { return std::string("/entry/instrument/detector/") + name; }
  /// For a dataset, without the times that would make equal files differ.
  static hdf5::Id creation_properties();

  NxmxFields(hdf5::Writer& writer, std::string file_name) : writer_(writer), name_(std::move(file_name)) {}

  void check(bool succeeded) const;
  hdf5::Id create(const std::string& dataset, hid_t type, const hdf5::Id& space, const hdf5::Id& properties);
  void write_text(const std::string& dataset, std::string_view text);
  void write_measure(const std::string& dataset, double value, std::string_view units);
  /// A length along a direction of the laboratory, from where another one ends.
  void write_translation(const std::string& dataset, double mm, Vec3 direction, std::string_view depends_on);
  void describe_transformation(const std::string& dataset, std::string_view type, Vec3 direction,
                               std::string_view depends_on);
  /// The place and the sizes of a detector's only panel, or of each of them as a module.
  void describe_panel(const model::Panel& panel) { describe_panels({&panel, 1}); }
  void describe_panels(std::span<const model::Panel> panels);
  /// Gives those of the usual groups that exist their classes. Call it last.
  void describe_groups();

 private:
  hdf5::Writer& writer_;
  std::string name_;
};

}  // namespace ewald::io
