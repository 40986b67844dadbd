#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/bragg/frame.hpp"
#include "runtime/io/images/crystal_evidence.hpp"
#include "runtime/io/images/frame_files.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::io {

/// An experiment list, and which of a run's frames each of its experiments describes.
class ListedExperiments {
 public:
  explicit ListedExperiments(std::filesystem::path list);

  const model::Experiment& first() const { return experiments_[0]; }
  /// Each file is listed once.
  std::vector<std::filesystem::path> image_files() const;
  /// Call it once, before the rest. Files are then known by their positions.
  void match(std::span<const FrameFile> files, const GeometryOverrides& overrides, std::vector<std::string>& notes);

  std::vector<const model::Experiment*> of(std::size_t file, std::size_t index) const;
  /// Whether the list has a sweep of this frame's series, but leaves the frame out.
  bool cuts(std::size_t file, std::size_t index) const;
  /// Gives a frame its models. One that is not listed takes those of a listed one, if their headers agree, and throws
  /// InputError if they do not.
  void describe(bragg::Frame& frame, std::size_t file, std::size_t index,
                const std::function<HeaderGeometry()>& read_header) const;

 private:
  struct ListedFile {
    std::filesystem::path path;
    std::map<std::size_t, std::vector<const model::Experiment*>> by_index;
    std::optional<std::string> identity;
  };
  /// The listed frame that stands for the others of a series.
  struct Example {
    const model::Experiment* experiment = nullptr;
    std::optional<HeaderGeometry> header;
  };

  std::filesystem::path key_of(const std::filesystem::path& file);
  /// `is_presumed` tells that the listed file is gone, so that only the names agree.
  const ListedFile* find(const FrameFile& file, bool has_namesakes, bool& is_presumed);
  /// `identity` is the file's, once it is known.
  bool is_copy(const FrameFile& file, std::optional<std::string>& identity, ListedFile& listed);
  /// From some frames of these files. Nothing if they have no crystals.
  std::optional<CrystalEvidence> evidence_of(std::span<const FrameFile> files, const std::vector<std::size_t>& matched,
                                             const GeometryOverrides& overrides, std::size_t max_frames,
                                             bool stops_if_sure) const;
  void test_overrides(std::span<const FrameFile> files, const GeometryOverrides& overrides) const;
  /// Undoes the matches of these files, which are of one series, unless their spots confirm the crystals.
  void test_presumed(std::span<const FrameFile> files, const std::vector<std::size_t>& presumed,
                     const GeometryOverrides& overrides, std::vector<std::string>& notes);
  void place_modules(const std::vector<model::Panel>& layout);
  void choose_examples(std::span<const FrameFile> files, const GeometryOverrides& overrides);

  std::filesystem::path list_;
  std::vector<model::Experiment> experiments_;
  std::map<std::filesystem::path, std::filesystem::path> real_folders_;
  /// By base name, and then by key_of.
  std::map<std::string, std::map<std::filesystem::path, ListedFile>> listed_;
  /// By the series and the listed folder, since one pair of frames tells for all.
  std::map<std::pair<std::size_t, std::filesystem::path>, bool> copies_;
  std::vector<const ListedFile*> matches_;
  std::vector<std::size_t> series_;
  std::vector<Example> examples_;
  Example first_example_;
  bool has_noted_move_ = false;
};

}  // namespace ewald::io
